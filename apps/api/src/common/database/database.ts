import { AsyncLocalStorage } from 'node:async_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Logger, type OnApplicationShutdown } from '@nestjs/common';
import {
  DataSource,
  type EntityManager,
  MigrationExecutor,
  type QueryResult,
  type QueryRunner,
} from 'typeorm';
import type { PostgresDriver } from 'typeorm/driver/postgres/PostgresDriver.js';
import { z } from 'zod';
import { migrations } from '../../migrations/index.js';
import { SetupError } from '../config/settings.js';
import { getCompiledSchema } from '../validation/parse-input.js';
import { describeConnectError } from './database-errors.js';
import { KeyedSemaphore, type RowKey } from './keyed-semaphore.js';
import { PoolHealthMonitor } from './pool-health-monitor.js';
import { selectSchema } from './schema-selection.js';
import {
  IDLE_TRANSACTION_TIMEOUT,
  runWithoutStatementTimeout,
  StatementTimeoutClient,
} from './statement-timeout.js';

/** This also limits the wait for a free connection in the pool. */
const CONNECT_TIMEOUT_MS = 5000;
/** How long a shutdown waits for the queries of disconnected clients, which the HTTP server does not wait for. */
const DRAIN_TIMEOUT_MS = 3000;
const DRAIN_POLL_INTERVAL_MS = 20;
const DUPLICATE_TABLE = '42P07';
const MIGRATION_LOCK_ID = 0x73_68_6f_70; // "shop" in ASCII

const deploymentRowSchema = z.object({ id: z.string(), oid: z.int() });
const encodingRowSchema = z.object({ server_encoding: z.string() });

type IsolationLevel = Parameters<DataSource['transaction']>[0];
type TransactionCallback<T> = (manager: EntityManager) => Promise<T>;

/**
 * The service's connection pool. Repositories use `queryRows`, `queryOptionalRow`, `queryRow` and `execute`, which
 * join the caller's transaction. As a subclass, it is a different injection token from the `DataSource` of an app
 * that imports the modules.
 */
export class Database extends DataSource implements OnApplicationShutdown {
  private readonly transactionStorage = new AsyncLocalStorage<EntityManager>();
  private readonly activeManagers = new Set<EntityManager>();
  private readonly rowSemaphore = new KeyedSemaphore((timeoutMs, work) =>
    // Unlike a cancel request, the server's timeout cannot interrupt a commit's wait for a synchronous replica.
    this.transaction('READ COMMITTED', async () => {
      await this.execute(
        `SET LOCAL statement_timeout = ${timeoutMs}; SET LOCAL idle_in_transaction_session_timeout = '${IDLE_TRANSACTION_TIMEOUT}'`,
      );
      return work();
    }),
  );

  /** Connects and runs the pending migrations, in `schema` if it is set. Throws a `SetupError` if either fails. */
  static async open(url: string, schema?: string): Promise<Database> {
    const logger = new Logger(Database.name);
    const schemaUrl =
      schema &&
      (await selectSchema(url, schema, CONNECT_TIMEOUT_MS, MIGRATION_LOCK_ID).catch(throwSetupError));
    const database = new Database({
      type: 'postgres',
      url: schemaUrl ?? url,
      extra: { Client: StatementTimeoutClient },
      migrations,
      migrationsTableName: 'shop_api_migrations',
      installExtensions: false,
      applicationName: 'shop-api',
      connectTimeoutMS: CONNECT_TIMEOUT_MS,
      poolErrorHandler: (error: Error): void => logger.warn(`An idle connection was lost: ${error.message}`),
    });
    try {
      await database.initialize();
      await database.checkEncoding();
      await runWithoutStatementTimeout(() => database.applyPendingMigrations());
      new PoolHealthMonitor(database.driver as PostgresDriver);
      return database;
    } catch (cause) {
      await database.onApplicationShutdown();
      return throwSetupError(cause);
    }
  }

  /** The entity manager of the caller's transaction, or the default one outside a transaction. */
  get currentManager(): EntityManager {
    const manager = this.transactionStorage.getStore();
    // This does not check `isReleased`: after a lost connection, the transaction's remaining statements must fail
    // instead of running outside it.
    return manager && this.activeManagers.has(manager) ? manager : this.manager;
  }

  /** Runs a callback in a transaction, which every query inside the callback joins. A nested call uses a savepoint. */
  override async transaction<T>(
    first: IsolationLevel | TransactionCallback<T>,
    second?: TransactionCallback<T>,
  ): Promise<T> {
    const [isolation, callback] = typeof first === 'function' ? [undefined, first] : [first, second!];
    const runInContext: TransactionCallback<T> = async (manager) => {
      if (this.activeManagers.has(manager)) return callback(manager);
      this.activeManagers.add(manager);
      try {
        return await this.transactionStorage.run(manager, callback, manager);
      } finally {
        this.activeManagers.delete(manager);
      }
    };
    return isolation
      ? this.currentManager.transaction(isolation, runInContext)
      : this.currentManager.transaction(runInContext);
  }

  /**
   * Runs `write` once it has a permit for each row that it will lock, so that the writers of a locked row wait in
   * this process and cannot exhaust the pool. A transaction already has its connection, so it needs no permit.
   *
   * @throws RetryableHttpException with status 429 if the permits are unavailable.
   */
  runWithRowPermits<Result>(rowKeys: readonly RowKey[], write: () => Promise<Result>): Promise<Result> {
    return this.currentManager === this.manager ? this.rowSemaphore.runWithPermits(rowKeys, write) : write();
  }

  /** Like `execute`, inside `runWithRowPermits`. */
  executeWithRowPermits(
    rowKeys: readonly RowKey[],
    sql: string,
    parameters: readonly unknown[],
  ): Promise<number> {
    return this.runWithRowPermits(rowKeys, () => this.execute(sql, parameters));
  }

  override query<T = any>(
    sql: string,
    parameters?: Parameters<DataSource['query']>[1],
    runner: QueryRunner | undefined = this.currentManager.queryRunner,
  ): Promise<T> {
    return super.query<T>(sql, parameters, runner);
  }

  /** Runs `sql` and returns its rows, parsed with `rowSchema`. Columns that are not in the schema are dropped. */
  async queryRows<Row>(
    rowSchema: z.ZodType<Row>,
    sql: string,
    parameters?: readonly unknown[],
  ): Promise<Row[]> {
    const { records } = await this.runStatement(sql, parameters);
    const compiledSchema = getCompiledSchema(rowSchema);
    return records.map((record) => compiledSchema.parse(record));
  }

  /** Like `queryRows`, but returns the first row, or `null` if there is none. */
  async queryOptionalRow<Row>(
    rowSchema: z.ZodType<Row>,
    sql: string,
    parameters?: readonly unknown[],
  ): Promise<Row | null> {
    return (await this.queryRows(rowSchema, sql, parameters))[0] ?? null;
  }

  /** Like `queryOptionalRow`, for a statement that always returns a row. */
  async queryRow<Row>(rowSchema: z.ZodType<Row>, sql: string, parameters?: readonly unknown[]): Promise<Row> {
    const row = await this.queryOptionalRow(rowSchema, sql, parameters);
    if (row === null) throw new Error(`Expected a row, but the statement returned none: ${sql}`);
    return row;
  }

  /** Runs `sql` and returns the number of rows that it inserted, updated, deleted or selected. */
  async execute(sql: string, parameters?: readonly unknown[]): Promise<number> {
    return (await this.runStatement(sql, parameters)).affected ?? 0;
  }

  /** Resolves to `true` if Postgres runs a query, and rejects otherwise. */
  async ping(): Promise<true> {
    await this.execute('SELECT 1');
    return true;
  }

  /**
   * Returns the prefix of this database's Redis keys, so that several databases can share one Redis.
   * The random deployment id distinguishes databases, and the oid distinguishes a copy from its original.
   */
  async loadRedisNamespace(): Promise<string> {
    const { id, oid } = await this.queryRow(
      deploymentRowSchema,
      'SELECT id, oid FROM shop_api_deployment, pg_database WHERE datname = current_database()',
    );
    return `shop-api-${id.slice(-12)}-${oid}`;
  }

  async onApplicationShutdown(): Promise<void> {
    if (!this.isInitialized) return;
    // `destroy` releases connections that are in use, so a waiting caller could receive one with an open
    // transaction.
    const { connectedQueryRunners } = this.driver as PostgresDriver;
    const deadline = performance.now() + DRAIN_TIMEOUT_MS;
    while (connectedQueryRunners.length > 0 && performance.now() < deadline)
      await sleep(DRAIN_POLL_INTERVAL_MS);
    await this.destroy();
  }

  // `DataSource.query` changes the shape of its result with the kind of statement. The structured result does not.
  private async runStatement(sql: string, parameters: readonly unknown[] = []): Promise<QueryResult> {
    const transactionRunner = this.currentManager.queryRunner;
    const runner = transactionRunner ?? this.createQueryRunner();
    try {
      return await runner.query(sql, [...parameters], true);
    } finally {
      if (!transactionRunner) await runner.release();
    }
  }

  private async checkEncoding(): Promise<void> {
    const { server_encoding } = await this.queryRow(encodingRowSchema, 'SHOW server_encoding');
    // SQL_ASCII performs no conversion, so it also preserves any UTF-8 string.
    if (server_encoding !== 'UTF8' && server_encoding !== 'SQL_ASCII') {
      throw new Error(
        `its encoding is ${server_encoding}, which can't store all Unicode characters. Use UTF8.`,
      );
    }
  }

  private async applyPendingMigrations(): Promise<void> {
    // The lock serializes instances that start concurrently. READ COMMITTED lets each see the previous one's
    // migrations.
    await this.transaction('READ COMMITTED', async (manager) => {
      await this.execute('SELECT pg_advisory_xact_lock($1)', [MIGRATION_LOCK_ID]);
      await new MigrationExecutor(this, manager.queryRunner).executePendingMigrations();
    });
  }
}

function throwSetupError(cause: unknown): never {
  const remedy =
    (cause as { code?: string }).code === DUPLICATE_TABLE
      ? '. Set DATABASE_SCHEMA to give the service a schema of its own.'
      : '';
  throw new SetupError(
    `The database at DATABASE_URL can't be used: ${describeConnectError(cause)}${remedy}`,
    { cause },
  );
}
