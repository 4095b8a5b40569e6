import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { Database } from '../../common/database/database.js';
import { IDLE_TRANSACTION_TIMEOUT } from '../../common/database/statement-timeout.js';
import { KEY_TTL_HOURS } from './idempotent-request.js';

/** A SQL expression for the lifetime of an idempotency key. */
export const KEY_TTL_SQL = `interval '${KEY_TTL_HOURS} hours'`;

/** A SQL expression for the creation time before which an idempotency key has expired. */
export const KEY_EXPIRY_CUTOFF_SQL = `now() - ${KEY_TTL_SQL}`;

// lock_timeout bounds the wait for a row that another session has locked.
const CONFIGURE_TRANSACTION_SQL = `
  SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
  SET LOCAL lock_timeout = '5s';
  SET LOCAL idle_in_transaction_session_timeout = '${IDLE_TRANSACTION_TIMEOUT}'`;

const resultRowSchema = z.object({ result: z.unknown() });

/** The SQL that all payments share: transaction settings, wallet locks and idempotency keys. */
@Injectable()
export class PaymentRepository {
  constructor(private readonly database: Database) {}

  /** Runs `work` in a READ COMMITTED transaction with a lock timeout and an idle timeout. */
  runInTransaction<Result>(work: () => Promise<Result>): Promise<Result> {
    return this.database.transaction(async () => {
      await this.database.execute(CONFIGURE_TRANSACTION_SQL);
      return work();
    });
  }

  /**
   * Locks the wallets of `userIds` in id order until the transaction ends, and creates those that are missing.
   * Call it before locking any voucher: every transaction uses that lock order, which prevents deadlocks.
   */
  async lockWallets(...userIds: string[]): Promise<void> {
    await this.database.execute('SELECT lock_wallets(VARIADIC $1::uuid[])', [userIds]);
  }

  /**
   * Inserts the idempotency key, or takes over an expired one. Returns `false` if the key is already in use.
   * If a concurrent transaction has inserted the same key, this blocks until that one commits or rolls back.
   */
  async claimKey(id: Buffer, fingerprint: Buffer): Promise<boolean> {
    const sql = `SELECT WHERE claim_idempotency_key($1, $2, ${KEY_TTL_SQL})`;
    return (await this.database.execute(sql, [id, fingerprint])) > 0;
  }

  /** Stores `result` as JSON with the key that this transaction has claimed. */
  async saveResult(id: Buffer, result: unknown): Promise<void> {
    await this.database.execute('UPDATE idempotency_keys SET result = $2 WHERE id = $1', [
      id,
      JSON.stringify(result),
    ]);
  }

  /** Returns the key's stored result, or `null` if the key was used with a different `fingerprint`. */
  findResult(id: Buffer, fingerprint: Buffer): Promise<{ result: unknown } | null> {
    const sql = 'SELECT result FROM idempotency_keys WHERE id = $1 AND fingerprint = $2';
    return this.database.queryOptionalRow(resultRowSchema, sql, [id, fingerprint]);
  }

  /** Deletes up to `limit` expired keys, skipping locked rows, and returns the number deleted. */
  deleteExpiredKeys(limit: number): Promise<number> {
    return this.database.execute(
      `DELETE FROM idempotency_keys WHERE id = ANY (ARRAY(
         SELECT id FROM idempotency_keys WHERE created_at < ${KEY_EXPIRY_CUTOFF_SQL}
         ORDER BY created_at LIMIT $1 FOR UPDATE SKIP LOCKED))`,
      [limit],
    );
  }
}
