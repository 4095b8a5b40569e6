import { Injectable } from '@nestjs/common';
import { z } from 'zod';
import { bigintColumn } from '../../common/database/columns.js';
import { Database } from '../../common/database/database.js';
import { IDLE_TRANSACTION_TIMEOUT } from '../../common/database/statement-timeout.js';
import { HyperLogLogService } from './hyperloglog.service.js';
import {
  hasVisitorCount,
  listOldestRetainedPeriods,
  listPeriodsContaining,
  type Period,
  toPeriodArrays,
} from './periods.js';
import type { ViewBatch, ViewCount } from './view-count-buffer.js';

const FLUSH_LOCK_ID = 0x76_69_65_77; // "view" in ASCII

/** Older batches are dropped, because the id that would identify them as duplicates may already be deleted. */
const MAX_BATCH_AGE = `interval '48 hours'`;
const BATCH_ID_RETENTION = `interval '49 hours'`;

/** Limits each HyperLogLog script to a few milliseconds, during which Redis serves no other command. */
const SHOPS_PER_SCRIPT = 50;

/** A flush may delete this many rows more than it writes, so that expired rows cannot accumulate. */
const EXTRA_PRUNED_ROWS = 1000;

const lockRowSchema = z.object({ locked: z.boolean() });
const batchIdRowSchema = z.object({ id: z.string() });
const dayRowSchema = z.object({ day: z.string() });

// The fields keep their column names, because the rows are written back with json_populate_recordset.
const sketchRowSchema = z.object({
  shop_id: z.int(),
  period: z.string(),
  first_day: z.string(),
  visitors: bigintColumn,
  sketch: z.instanceof(Buffer).nullable(),
});

/** Adds batches of views to `shop_views`, each exactly once. */
@Injectable()
export class ViewRepository {
  constructor(
    private readonly database: Database,
    private readonly hyperLogLogs: HyperLogLogService,
  ) {}

  /**
   * Applies the batches that were not applied before, and deletes expired rows, in one transaction.
   * Returns `false` without writing anything if another flush is in progress.
   */
  applyBatches(batches: readonly ViewBatch[]): Promise<boolean> {
    return this.database.transaction('READ COMMITTED', async () => {
      if (!(await this.tryAcquireFlushLock())) return false;
      let writtenRowCount = 0;
      for (const [day, dayBatches] of Map.groupBy(await this.claimBatches(batches), (batch) => batch.day)) {
        const counts = mergeBatches(dayBatches);
        const periods = listPeriodsContaining(day);
        await this.addViews(counts, periods);
        const newVisitorCounts = await this.addVisitors(counts, periods.filter(hasVisitorCount));
        await this.addWindowVisitors(
          newVisitorCounts,
          periods.filter((period) => !hasVisitorCount(period)),
        );
        writtenRowCount += counts.size * periods.length;
      }
      await this.deleteExpiredRows(writtenRowCount + EXTRA_PRUNED_ROWS);
      return true;
    });
  }

  /**
   * Updating a HyperLogLog is a read-modify-write, so concurrent flushes would lose visitors. The advisory lock
   * is released when the transaction ends.
   */
  private async tryAcquireFlushLock(): Promise<boolean> {
    const { locked } = await this.database.queryRow(
      lockRowSchema,
      `SELECT pg_try_advisory_xact_lock($1) AS locked, set_config('idle_in_transaction_session_timeout', $2, true)`,
      [FLUSH_LOCK_ID, IDLE_TRANSACTION_TIMEOUT],
    );
    return locked;
  }

  /** Records the batch ids, and returns the batches whose ids are new. Ids and counts commit atomically. */
  private async claimBatches(batches: readonly ViewBatch[]): Promise<ViewBatch[]> {
    const claimedRows = await this.database.queryRows(
      batchIdRowSchema,
      `INSERT INTO shop_view_batches SELECT * FROM unnest($1::uuid[], $2::timestamptz[]) batch (id, sealed_at)
       WHERE sealed_at > now() - ${MAX_BATCH_AGE} ON CONFLICT DO NOTHING RETURNING id`,
      [batches.map(({ id }) => id), batches.map(({ sealedAt }) => sealedAt)],
    );
    return claimedRows.map(({ id }) => batches.find((batch) => batch.id === id)!);
  }

  private async addViews(counts: ReadonlyMap<number, ViewCount>, periods: readonly Period[]): Promise<void> {
    // The join skips deleted shops. FOR KEY SHARE prevents the deletion of the others until this transaction
    // ends, so the insert cannot violate the foreign key.
    await this.database.execute(
      `WITH viewed AS MATERIALIZED (
         SELECT id, views FROM shops JOIN unnest($1::int[], $2::bigint[]) counted (id, views) USING (id)
         FOR KEY SHARE OF shops)
       INSERT INTO shop_views (shop_id, views, period, first_day)
       SELECT * FROM viewed, unnest($3::text[], $4::date[]) periods
       ON CONFLICT (shop_id, period, first_day) DO UPDATE SET views = shop_views.views + excluded.views`,
      [[...counts.keys()], Array.from(counts.values(), ({ views }) => views), ...toPeriodArrays(periods)],
    );
  }

  /** Updates the HyperLogLogs of `periods`, and returns the increase of the day's visitor count by shop id. */
  private async addVisitors(
    counts: ReadonlyMap<number, ViewCount>,
    periods: readonly Period[],
  ): Promise<Map<number, number>> {
    const newVisitorCounts = new Map<number, number>();
    const remainingShopIds = [...counts.keys()];
    while (remainingShopIds.length > 0) {
      const rows = await this.database.queryRows(
        sketchRowSchema,
        `SELECT shop_id, period, to_char(first_day, 'YYYY-MM-DD') AS first_day, visitors, sketch
         FROM unnest($1::int[]) shop_id CROSS JOIN unnest($2::text[], $3::date[]) periods (period, first_day)
         JOIN shop_views USING (shop_id, period, first_day)`,
        [remainingShopIds.splice(0, SHOPS_PER_SCRIPT), ...toPeriodArrays(periods)],
      );
      const results = await this.hyperLogLogs.addVisitors(
        rows.map(({ shop_id, sketch }) => ({ sketch, visitors: counts.get(shop_id)!.visitors })),
      );
      const changedRows = rows.flatMap((row, index) => {
        const [visitors = 0, sketch] = results[index]!;
        if (row.period === 'day' && visitors > row.visitors)
          newVisitorCounts.set(row.shop_id, visitors - row.visitors);
        return sketch ? [{ ...row, visitors, sketch: `\\x${sketch.toString('hex')}` }] : [];
      });
      if (changedRows.length === 0) continue;
      await this.database.execute(
        `UPDATE shop_views SET sketch = changed.sketch, visitors = greatest(shop_views.visitors, changed.visitors)
         FROM json_populate_recordset(NULL::shop_views, $1) changed
         WHERE (shop_views.shop_id, shop_views.period, shop_views.first_day)
           = (changed.shop_id, changed.period, changed.first_day)`,
        [JSON.stringify(changedRows)],
      );
    }
    return newVisitorCounts;
  }

  private async addWindowVisitors(
    newVisitorCounts: ReadonlyMap<number, number>,
    windows: readonly Period[],
  ): Promise<void> {
    if (newVisitorCounts.size === 0) return;
    await this.database.execute(
      `UPDATE shop_views SET visitors = visitors + increase
       FROM unnest($1::int[], $2::bigint[]) counted (id, increase), unnest($3::text[], $4::date[]) windows (kind, day)
       WHERE (shop_id, period, first_day) = (id, kind, day)`,
      [[...newVisitorCounts.keys()], [...newVisitorCounts.values()], ...toPeriodArrays(windows)],
    );
  }

  /** Deletes expired batch ids, and up to `limit` expired rows for each kind of period. */
  private async deleteExpiredRows(limit: number): Promise<void> {
    await this.database.execute(
      `DELETE FROM shop_view_batches WHERE sealed_at < now() - ${BATCH_ID_RETENTION}`,
    );
    // The date comes from Postgres, so that an instance with an incorrect clock cannot delete retained periods.
    // Subtracting two days covers any difference between the Postgres time zone and TIME_ZONE.
    const { day } = await this.database.queryRow(
      dayRowSchema,
      `SELECT to_char(current_date - 2, 'YYYY-MM-DD') AS day`,
    );
    for (const { kind, firstDay } of listOldestRetainedPeriods(day)) {
      // SKIP LOCKED avoids a deadlock with a concurrent shop deletion, which cascades to these rows.
      await this.database.execute(
        `DELETE FROM shop_views WHERE ctid = ANY (ARRAY(
           SELECT ctid FROM shop_views WHERE period = $1 AND first_day < $2
           ORDER BY first_day LIMIT $3 FOR UPDATE SKIP LOCKED))`,
        [kind, firstDay, limit],
      );
    }
  }
}

/** Returns the summed views and the union of the visitors of `batches`, by shop id. */
function mergeBatches(batches: readonly ViewBatch[]): Map<number, ViewCount> {
  const counts = new Map<number, ViewCount>();
  for (const [shopId, views, visitors] of batches.flatMap(({ shops }) => shops)) {
    const count = counts.getOrInsertComputed(shopId, () => ({ views: 0, visitors: new Set() }));
    count.views += views;
    for (const visitor of visitors) count.visitors.add(visitor);
  }
  return counts;
}
