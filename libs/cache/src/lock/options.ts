import { inspect } from 'node:util';
import { checkValue, checkSynchronousFunction, checkOptionNames } from '../common/check-options.js';
import { type Duration, MAX_TIMER_MS, parseDuration } from '../common/duration.js';
import { createOptionError } from '../common/errors.js';
import {
  formatAddress,
  type RedisSettings,
  type RedisTarget,
  toRedisSettings,
} from '../redis/redis-target.js';

/** The options of the distributed lock. */
export interface LockOptions {
  /**
   * Independent Redis servers, of which a majority must grant each lock.
   *
   * @defaultValue the cache's Redis
   */
  servers?: RedisTarget[];
  /**
   * How long a lock remains after its holder terminates, in milliseconds or as a string with a unit. A live holder
   * extends it continuously. The minimum is 100 ms.
   *
   * @defaultValue `'8s'`
   */
  ttl?: Duration;
  /**
   * How long a call waits for a lock unless it sets its own `wait`, in milliseconds or as a string with a unit.
   *
   * @defaultValue `'10s'`
   */
  wait?: Duration;
  /**
   * How long shutdown waits for running work, and then again for aborted work, in milliseconds or as a string with
   * a unit.
   *
   * @defaultValue `'1s'`
   */
  shutdownWait?: Duration;
  /** Returns whether the caller is inside a transaction that the library does not detect itself. */
  inTransaction?: () => boolean;
}

/** The options of one lock call. */
export interface AcquireOptions {
  /**
   * How long to wait for the lock, in milliseconds or as a string with a unit. `0` makes a single attempt.
   *
   * @defaultValue the module's `lock.wait`
   */
  wait?: Duration;
  /** Cancels the wait. It has no effect once the lock is held. */
  signal?: AbortSignal;
  /**
   * Allows acquiring the lock inside a transaction, although it is then released before the commit.
   *
   * @defaultValue `false`
   */
  allowInTransaction?: boolean;
  /**
   * Allows acquiring the lock on a Redis whose `maxmemory-policy` can evict it. Two callers can then hold it at once,
   * so use this only for a lock that avoids duplicate work.
   *
   * @defaultValue `false`
   */
  allowEviction?: boolean;
}

/** One lock name, or up to 1,000 names to hold together. A name has 1 to 1,024 characters. */
export type LockNames = string | readonly string[];

/** Validated {@link LockOptions}, with defaults applied. */
export interface LockSettings {
  /** Empty if locks provide mutual exclusion only within the process. */
  readonly servers: RedisSettings[];
  readonly ttlMs: number;
  readonly waitMs: number;
  readonly shutdownWaitMs: number;
  readonly inTransaction: LockOptions['inTransaction'];
}

// `wait` exceeds `ttl`, so that by default a terminated holder delays its waiters without making them fail.
const DEFAULTS = { ttl: '8s', wait: '10s', shutdownWait: '1s' } as const;
const MIN_TTL_MS = 100;
const MAX_NAMES = 1000;
const MAX_NAME_LENGTH = 1024;

/** Validates `options` and applies the defaults. `redis` is the cache's Redis. */
export function parseLockOptions(options: LockOptions, redis: RedisTarget | undefined): LockSettings {
  checkOptionNames(options, ['servers', 'ttl', 'wait', 'shutdownWait', 'inTransaction'], 'lock');
  const ttlMs = parseDuration(options.ttl ?? DEFAULTS.ttl, 'lock.ttl', MAX_TIMER_MS);
  const cacheServers = redis === undefined ? [] : [toRedisSettings(redis)];
  return {
    servers: options.servers === undefined ? cacheServers : checkServers(options.servers),
    ttlMs: checkValue(ttlMs, ttlMs >= MIN_TTL_MS, 'lock.ttl', `at least ${MIN_TTL_MS} ms`),
    waitMs: parseWaitMs(options.wait ?? DEFAULTS.wait, 'lock.wait'),
    shutdownWaitMs: parseWaitMs(options.shutdownWait ?? DEFAULTS.shutdownWait, 'lock.shutdownWait'),
    inTransaction: checkSynchronousFunction(options.inTransaction, 'lock.inTransaction'),
  };
}

/** Validates the options of one call, and returns its `wait` in milliseconds if it is set. */
export function checkAcquireOptions(options: AcquireOptions, owner: string): number | undefined {
  checkOptionNames(options, ['wait', 'signal', 'allowInTransaction', 'allowEviction'], owner);
  const { wait, signal } = options;
  if (signal !== undefined)
    checkValue(signal, signal instanceof AbortSignal, `${owner}: signal`, 'an AbortSignal');
  return wait === undefined ? undefined : parseWaitMs(wait, `${owner}: wait`);
}

function parseWaitMs(wait: Duration, subject: string): number {
  return /^\s*0\s*(m?s)?\s*$/i.test(String(wait)) ? 0 : parseDuration(wait, subject, MAX_TIMER_MS);
}

/** Validates, deduplicates and sorts `names`. All callers acquire locks in this order, which prevents deadlocks. */
export function toOrderedNames(names: LockNames): string[] {
  if (!Array.isArray(names)) return [checkName(names)];
  if (names.length === 0 || names.length > MAX_NAMES) {
    throw createOptionError('A lock', `requires 1 to ${MAX_NAMES} names, received ${names.length}`);
  }
  return [...new Set(Array.from(names, checkName))].sort();
}

function checkName(name: unknown): string {
  // Names are sent as UTF-8, which encodes all unpaired surrogates as the same character.
  if (typeof name === 'string' && name !== '' && name.length <= MAX_NAME_LENGTH) return name.toWellFormed();
  throw createOptionError(
    "A lock's name",
    `must be a string of 1 to ${MAX_NAME_LENGTH} characters, received ${inspect(name, { depth: 0, maxStringLength: 40 })}`,
  );
}

function checkServers(servers: RedisTarget[]): RedisSettings[] {
  if (!Array.isArray(servers) || servers.length === 0) {
    throw createOptionError('lock.servers', "must list at least one Redis. Omit it to use the cache's Redis");
  }
  const targets = servers.map((server, index) => toRedisSettings(server, `lock.servers[${index}]`));
  if (new Set(targets.map(formatAddress)).size < targets.length) {
    throw createOptionError('lock.servers', 'lists one server twice, but a quorum needs independent servers');
  }
  return targets;
}
