import { fork } from 'node:child_process';
import { once } from 'node:events';
import { CacheService } from '@app/cache';
import { Outbox } from '@app/cache/typeorm';
import { expect, jest } from '@jest/globals';
import type { NestFastifyApplication } from '@nestjs/platform-fastify';
import { Test } from '@nestjs/testing';
import pg from 'pg';
import { AppModule } from '../../apps/api/src/app.module.js';
import { readSelectedSettings } from '../../apps/api/src/common/config/settings.js';
import { Database } from '../../apps/api/src/common/database/database.js';
import { createHttpApp } from '../../apps/api/src/http-app.js';
import { type SettingVariables, ShopApiConfigModule } from '../../apps/api/src/index.js';
import { ShopWarmUp } from '../../apps/api/src/shop/shops/shop-warm-up.js';
import { CacheEngine } from '../../libs/cache/src/engine/cache-engine.js';
import { RAISED_LIMITS, seedLogins, seedUsers } from '../../scripts/support/logins.ts';
import { endGracePeriods } from './cache.js';
import { createDatabase, getSharedRedisUrl } from './servers.js';
import { waitUntil } from './test-utils.js';
import './tracking/load-parser.js';

/** The admin token of every instance that the tests start. */
export const ADMIN_TOKEN = 'token-for-the-tests';

/** The headers of a JSON request by the admin. */
export const ADMIN_HEADERS = { authorization: `Bearer ${ADMIN_TOKEN}`, 'content-type': 'application/json' };

/** An HTTP response with its parsed JSON body. */
export interface ApiResponse {
  status: number;
  headers: Headers;
  body: any;
}

/** Returns the settings for a new, empty database, with rate limits that no test reaches by accident. */
export async function createSettings(overrides: SettingVariables & Record<string, string | undefined> = {}) {
  return {
    DATABASE_URL: await createDatabase(),
    REDIS_URL: getSharedRedisUrl(),
    ADMIN_TOKEN,
    ...RAISED_LIMITS,
    // Background queries would be included in the query counts that tests assert.
    VIEW_FLUSH_SECONDS: '3600',
    CACHE_CHECK_SHARE: '0',
    ...overrides,
  };
}

/** Creates an HTTP client that sends `token`. Without a token, it reads anonymously and writes as the admin. */
export function createClient(url: string, token?: string) {
  const userHeaders = token === undefined ? undefined : { authorization: `Bearer ${token}` };
  async function request(path: string, init: RequestInit = {}): Promise<ApiResponse> {
    const response = await fetch(url + path, init);
    const text = await response.text();
    return { status: response.status, headers: response.headers, body: text ? JSON.parse(text) : undefined };
  }
  const createSender = (method: string) => (path: string, body?: unknown, headers?: Record<string, string>) =>
    request(path, {
      method,
      headers: { ...ADMIN_HEADERS, ...userHeaders, ...headers },
      body: JSON.stringify(body),
    });
  return {
    url,
    request,
    /** Returns a client of the same instance that sends `userToken`. */
    as: (userToken: string) => createClient(url, userToken),
    get: (path: string) => request(path, { headers: userHeaders }),
    post: createSender('POST'),
    put: createSender('PUT'),
    patch: createSender('PATCH'),
    delete: createSender('DELETE'),
    /** Posts `body`, expects a 201, and returns the response body. */
    async create(path: string, body: unknown) {
      const response = await createSender('POST')(path, body);
      expect(response).toMatchObject({ status: 201 });
      return response.body;
    },
    /** Returns the ids that `GET /shops` lists for `query`. */
    async getShopIds(query: Record<string, string | number> = {}): Promise<number[]> {
      const response = await request(
        `/shops?${new URLSearchParams(query as Record<string, string>).toString()}`,
      );
      expect(response).toMatchObject({ status: 200 });
      return response.body.map((shop) => shop.id);
    },
  };
}

/** A running instance and its HTTP client. */
export type Api = Awaited<ReturnType<typeof startApi>>;

/**
 * Starts the service in this process, on a real port. The warm-up is disabled by default, so that tests can count
 * loads.
 */
export async function startApi(settings: SettingVariables, { warmUp = false, awaitRedis = true } = {}) {
  const builder = Test.createTestingModule({ imports: [ShopApiConfigModule.forRoot(settings), AppModule] });
  if (!warmUp) builder.overrideProvider(ShopWarmUp).useValue({});
  const module = await builder.compile();
  const app = await createHttpApp(
    (adapter, options) =>
      module.createNestApplication<NestFastifyApplication>(adapter, { ...options, logger: false }),
    { LOG_LEVEL: 'silent', ...readSelectedSettings(settings, 'CORS_ORIGINS') },
  );
  await app.listen(0, '127.0.0.1');
  if (awaitRedis) {
    await waitForAssertion(() => expect(app.get(CacheService).state).toBe('up'));
    await endGracePeriods(app.get(CacheEngine));
  }
  return {
    ...createClient(await app.getUrl()),
    app,
    databaseUrl: settings.DATABASE_URL!,
    /** Returns the SQL that this instance sends during `action`, except the Bloom filter's scan of all ids. */
    async captureQueries(action: () => Promise<unknown>): Promise<string[]> {
      const spy = jest.spyOn(app.get(Database).logger, 'logQuery');
      try {
        await action();
        return spy.mock.calls.map(([query]) => query).filter((query) => !query.includes('LIMIT 10000'));
      } finally {
        spy.mockRestore();
      }
    },
    waitForWarmUp: () => app.get(ShopWarmUp)['warmUpPromise'],
    close: () => app.close(),
    [Symbol.asyncDispose]: () => app.close(),
  };
}

/** A user's id and token, and an HTTP client that sends the token. */
export type LoggedInUser = Awaited<ReturnType<typeof logIn>>;

/** Logs in a new user, or the user with `id`, and returns a client that sends their token. */
export async function logIn(api: Api, { id, nickname }: { id?: string; nickname?: string } = {}) {
  const ids = id === undefined ? await seedUsers(api.databaseUrl, 1, nickname) : [id];
  const [login] = await seedLogins(api.databaseUrl, ids);
  return { ...login!, ...api.as(login!.token) };
}

/** Starts the built service in a child process. */
export function spawnApi(
  env: Record<string, string | undefined>,
  entry: string | URL = new URL('../../dist/apps/api/src/main.js', import.meta.url),
) {
  const child = fork(entry, {
    env: { PORT: '0', HOST: '127.0.0.1', ...env },
    execArgv: [],
    silent: true,
  });
  let output = '';
  const streams = [child.stdout!, child.stderr!];
  for (const stream of streams) stream.on('data', (chunk) => (output += chunk));
  const exitCode = Promise.all([once(child, 'exit'), ...streams.map((stream) => once(stream, 'close'))]).then(
    () => child.exitCode,
  );
  const message = once(child, 'message');
  return {
    child,
    exitCode,
    output: () => output,
    async waitUntilListening() {
      const exited = exitCode.then(() => Promise.reject(new Error(`The service exited:\n${output}`)));
      const [{ listening }] = await Promise.race([message, exited]);
      return createClient(`http://127.0.0.1:${listening}`);
    },
    async [Symbol.asyncDispose]() {
      child.kill('SIGKILL');
      await exitCode;
    },
  };
}

/** Opens a Postgres connection that `await using` closes. */
export async function connectToDatabase(databaseUrl: string) {
  const client = new pg.Client(databaseUrl);
  await client.connect();
  return Object.assign(client, { [Symbol.asyncDispose]: () => client.end() });
}

/** Runs SQL on a separate connection, bypassing the service. */
export async function runSql(databaseUrl: string, text: string): Promise<any[]> {
  await using client = await connectToDatabase(databaseUrl);
  return (await client.query(text)).rows;
}

/**
 * Like `runSql`, but also waits until the outbox has delivered the resulting evictions. A read can show the change
 * before that, and the late eviction would then remove an entry that the test expects to be cached.
 */
export async function runSqlAndEvict(api: Api, text: string): Promise<any[]> {
  const rows = await runSql(api.databaseUrl, text);
  await waitUntil(async () => (await api.app.get(Outbox).stats()).depth === 0);
  return rows;
}

/** Returns the number of sessions in the database that are blocked on a lock. */
export async function countLockWaiters(databaseUrl: string): Promise<number> {
  const waiting = `SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`;
  return (await runSql(databaseUrl, waiting)).length;
}

/** Waits until any statement is blocked on a lock. */
export function waitForBlockedQuery(databaseUrl: string): Promise<void> {
  return waitUntil(async () => (await countLockWaiters(databaseUrl)) > 0, { intervalMs: 25 });
}

/** Waits until exactly `queryCount` statements are blocked on a lock. */
export function waitForBlockedQueries(databaseUrl: string, queryCount: number): Promise<void> {
  return waitUntil(async () => (await countLockWaiters(databaseUrl)) === queryCount, { intervalMs: 25 });
}

/** Retries `check` until it stops throwing. After 15 s it rethrows the last error. */
export async function waitForAssertion(check: () => unknown): Promise<void> {
  let lastError: unknown;
  const isPassing = () =>
    Promise.try(check).then(
      () => true,
      (error) => void (lastError = error),
    );
  await waitUntil(isPassing, {
    intervalMs: 25,
    describe: () => `an assertion that failed with ${String(lastError)}`,
  });
}

/**
 * Asserts that `response` is a problem document with `status`, and that `field`, if given, is its only invalid
 * field.
 */
export function expectProblem(response: ApiResponse, status: number, field?: string): void {
  expect(response.body).toMatchObject({
    type: expect.stringMatching(/^\/problems\/[a-z-]+$/),
    title: expect.any(String),
    status,
    detail: expect.any(String),
  });
  expect(response.status).toBe(status);
  expect(response.headers.get('content-type')).toMatch(/^application\/problem\+json/);
  if (field === undefined) return;
  expect(response.body.errors).toEqual([{ field, message: expect.any(String) }]);
  expect(response.body.detail).toContain(field);
}
