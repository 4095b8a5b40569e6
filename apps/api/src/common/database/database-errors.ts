import type { HttpException } from '@nestjs/common';
import type { DatabaseError } from 'pg';
import {
  QueryFailedError,
  QueryRunnerAlreadyReleasedError,
  QueryRunnerProviderAlreadyReleasedError,
} from 'typeorm';
import { RetryableHttpException } from '../validation/errors.js';

/**
 * The SQLSTATE codes of connection failures (08), insufficient resources (53), shutdowns and cancellations (57),
 * and a primary that has become read-only (25006), plus socket error codes such as ECONNRESET.
 */
const OUTAGE_CODES = /^(08...|53...|57...|25006|E[A-Z]+)$/;

/** The driver's errors for a lost connection, which have no code. */
const LOST_CONNECTION = /^Connection terminated|is not queryable$/;

/** The 503 for a request that needs Postgres while it is unavailable. */
export class DatabaseUnavailableError extends RetryableHttpException {
  constructor() {
    super('database-unavailable', 'The database is unavailable. Try again shortly.');
  }
}

/** The SQLSTATE codes of a cancelled statement, a lock timeout and a deadlock. Each rolls its transaction back. */
const TIMEOUT_CODES = new Set(['57014', '55P03', '40P01']);

/** Returns the 503 for an `error` that a retry may avoid, and otherwise `undefined`. */
export function toRetryableDatabaseError(error: unknown): RetryableHttpException | undefined {
  if (
    error instanceof QueryFailedError &&
    TIMEOUT_CODES.has((error.driverError as DatabaseError).code ?? '')
  ) {
    return new RetryableHttpException(
      'database-timeout',
      'A statement timed out, usually because another transaction holds a lock that it needs. Nothing was changed.',
    );
  }
  return isDatabaseOutage(error) ? new DatabaseUnavailableError() : undefined;
}

/** Returns whether `error` is a statement's timeout or a deadlock, either from the driver or as its 503. */
export function isDatabaseTimeout(error: unknown): boolean {
  const exception = toRetryableDatabaseError(error) ?? error;
  return exception instanceof RetryableHttpException && exception.errorCode === 'database-timeout';
}

/** Returns whether `error` means that Postgres is unavailable, as opposed to an error in the statement. */
export function isDatabaseOutage(error: unknown): boolean {
  // TypeORM releases a transaction's runner when its connection is lost.
  if (error instanceof QueryRunnerAlreadyReleasedError) return true;
  if (error instanceof QueryRunnerProviderAlreadyReleasedError) return true;
  if (!(error instanceof QueryFailedError)) return error instanceof DatabaseUnavailableError;
  const { code = '', message } = error.driverError as NodeJS.ErrnoException;
  if (error.driverError instanceof DatabaseUnavailableError || LOST_CONNECTION.test(message)) return true;
  // 08P01, a protocol violation, is caused by a malformed statement and not by an outage.
  return code !== '08P01' && OUTAGE_CODES.test(code);
}

/**
 * Returns the error's message, or else its code: a failed connection to a host with several addresses has no
 * message.
 */
export function describeConnectError(connectError: unknown): string | undefined {
  const { message, code } = connectError as NodeJS.ErrnoException;
  return message || code;
}

/** Maps the name of a constraint to the exception that the caller receives when a write violates it. */
export type ConstraintErrors = Readonly<Record<string, () => HttpException>>;

/** Returns the exception for a Postgres error, or `undefined` if the error is unexpected. */
export type ConstraintErrorMapper = (error: DatabaseError) => HttpException | undefined;

/** Awaits `write`, and replaces a constraint violation with its exception from `constraintErrors`. */
export async function mapConstraintErrors<Result>(
  constraintErrors: ConstraintErrors | ConstraintErrorMapper,
  write: Promise<Result>,
): Promise<Result> {
  try {
    return await write;
  } catch (error) {
    const retryableError = toRetryableDatabaseError(error);
    if (retryableError) throw retryableError;
    if (!(error instanceof QueryFailedError)) throw error;
    const driverError = error.driverError as DatabaseError;
    const exception =
      typeof constraintErrors === 'function'
        ? constraintErrors(driverError)
        : constraintErrors[driverError.constraint ?? '']?.();
    // The original error holds the query's parameters, which can be private, and unexpected errors are logged.
    throw exception ?? Object.assign(new Error(error.message), { code: driverError.code });
  }
}
