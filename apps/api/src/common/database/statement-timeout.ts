import { AsyncLocalStorage } from 'node:async_hooks';
import pg from 'pg';
import { DatabaseUnavailableError } from './database-errors.js';

/** The maximum duration of one statement, including its waits for locks and for a pooler's connection. */
export const STATEMENT_TIMEOUT_MS = 10_000;
/** The idle time after which Postgres ends a transaction, so that a stalled instance releases its locks. */
export const IDLE_TRANSACTION_TIMEOUT = '10s';
/** A statement that is still running this long after its cancellation loses its connection. */
const CANCEL_TIMEOUT_MS = 2000;

const isTimeoutDisabled = new AsyncLocalStorage<true>();

/** The methods of `pg.Connection` that its types omit. */
type CancelConnection = pg.Connection & {
  connect(portOrPath: number | string, host?: string): void;
  cancel(processId: number, secretKey: number): void;
};

/** Runs `work` without `STATEMENT_TIMEOUT_MS`, for migrations and bulk loads. */
export function runWithoutStatementTimeout<Result>(work: () => Result): Result {
  return isTimeoutDisabled.run(true, work);
}

/**
 * A `pg` client that cancels a statement after `STATEMENT_TIMEOUT_MS`. It sends a cancel request, because the
 * server's `statement_timeout` is session state: a pooler rejects it as a startup option, and leaks a SET.
 */
export class StatementTimeoutClient extends pg.Client {
  declare private readonly processID: number;
  declare private readonly secretKey: number;
  private cancellation: Promise<void> | undefined;

  constructor(config?: pg.ClientConfig) {
    super(config);
    // TypeORM adds its listener a microtask after a checkout, and an error before that would end the process. The
    // next query rejects instead.
    this.on('error', () => {});
  }

  /** Handles both of pg's forms, because the cache library passes a callback even if its caller awaits a promise. */
  override query(...args: any[]): any {
    const isStream = typeof args[0]?.submit === 'function';
    if (isStream) return super.query(...(args as [string]));
    // A statement can finish while its cancel request is in transit, which must not cancel the next one.
    if (this.cancellation)
      return this.cancellation.then(() => StatementTimeoutClient.prototype.query.apply(this, args));
    if (isTimeoutDisabled.getStore()) return super.query(...(args as [string]));

    const completion = Promise.withResolvers<void>();
    const timer = setTimeout(() => {
      this.cancellation ??= this.cancelStatement(completion.promise).finally(
        () => (this.cancellation = undefined),
      );
    }, STATEMENT_TIMEOUT_MS);
    const stopTimer = (): void => {
      clearTimeout(timer);
      completion.resolve();
    };
    const callbackIndex = args.findIndex((arg) => typeof arg === 'function');
    if (callbackIndex === -1) return super.query(...(args as [string])).finally(stopTimer);
    const timedArgs = args.with(callbackIndex, (...results: unknown[]) => {
      stopTimer();
      args[callbackIndex](...results);
    });
    return super.query(...(timedArgs as [string]));
  }

  private async cancelStatement(completion: Promise<void>): Promise<void> {
    const connection = new pg.Connection() as CancelConnection;
    const closed = new Promise((resolve) => connection.stream.once('close', resolve));
    connection.on('error', () => {}).once('connect', () => connection.cancel(this.processID, this.secretKey));
    if (this.host.startsWith('/')) connection.connect(`${this.host}/.s.PGSQL.${this.port}`);
    else connection.connect(this.port, this.host);

    using _timer = setTimeout(() => {
      connection.stream.destroy();
      this.connection.stream.destroy(new DatabaseUnavailableError());
    }, CANCEL_TIMEOUT_MS);
    await Promise.allSettled([completion, closed]);
  }
}
