import type { Statistics } from '../engine/cache-engine.js';
import type { CacheStatistics } from '../metrics/statistics.js';
import { TIMING_BOUNDS_MS, type Timings } from '../metrics/timings.js';

type Labels = Readonly<Record<string, string | number>>;

/** The value of one time series. An undefined value omits the series, so that it is absent instead of zero. */
type Sample<Value> = readonly [labels: Labels, value: Value | undefined];

/** Everything that one scrape reads. */
export interface Snapshot extends Statistics {
  /** Undefined while Redis is unavailable. */
  readonly memberCount: number | undefined;
  /** Undefined without an outbox, and while Postgres is unavailable. */
  readonly outbox: { readonly depth: number; readonly lagMs: number } | undefined;
}

/** One line of the exposition format, as the Prometheus client represents it. */
export interface MetricValue {
  readonly metricName?: string;
  readonly labels: Labels;
  readonly value: number;
}

/** A metric, and how to compute it from a snapshot. */
export interface MetricDefinition {
  readonly name: string;
  readonly help: string;
  readonly type: 'counter' | 'gauge' | 'histogram';
  /** How the client combines the values of `node:cluster` workers. */
  readonly aggregator: 'sum' | 'max';
  getValues(snapshot: Snapshot): MetricValue[];
}

type Selector<Value> = (snapshot: Snapshot) => ReadonlyArray<Sample<Value>>;

function defineGauge(
  name: string,
  help: string,
  select: Selector<number>,
  aggregator: MetricDefinition['aggregator'] = 'sum',
): MetricDefinition {
  const getValues = (snapshot: Snapshot): MetricValue[] =>
    select(snapshot).flatMap(([labels, value]) => (value === undefined ? [] : [{ labels, value }]));
  return { name, help, type: 'gauge', aggregator, getValues };
}

function defineCounter(name: string, help: string, select: Selector<number>): MetricDefinition {
  return { ...defineGauge(name, help, select), type: 'counter' };
}

/** Converts timings to a Prometheus histogram, which is in seconds and has cumulative buckets. */
function defineHistogram(name: string, help: string, select: Selector<Timings>): MetricDefinition {
  const toValues = (labels: Labels, { buckets, count, sumMs }: Timings): MetricValue[] => {
    let cumulativeCount = 0;
    const bucketValues = buckets.map((bucketCount, index) => {
      const boundMs = TIMING_BOUNDS_MS[index];
      const le = boundMs === undefined ? '+Inf' : boundMs / 1000;
      return {
        metricName: `${name}_bucket`,
        labels: { ...labels, le },
        value: (cumulativeCount += bucketCount),
      };
    });
    return [
      ...bucketValues,
      { metricName: `${name}_sum`, labels, value: sumMs / 1000 },
      { metricName: `${name}_count`, labels, value: count },
    ];
  };
  const getValues = (snapshot: Snapshot): MetricValue[] =>
    select(snapshot).flatMap(([labels, timings]) => (timings ? toValues(labels, timings) : []));
  return { name, help, type: 'histogram', aggregator: 'sum', getValues };
}

function selectPerCache<Field extends keyof CacheStatistics>(
  field: Field,
  labels?: Labels,
): Selector<CacheStatistics[Field]> {
  return ({ caches }) =>
    Object.entries(caches).map(([cache, statistics]) => [{ cache, ...labels }, statistics[field]]);
}

function selectOne<Value>(getValue: (snapshot: Snapshot) => Value | undefined): Selector<Value> {
  return (snapshot) => [[{}, getValue(snapshot)]];
}

function selectPerPool(field: 'running' | 'queued'): Selector<number> {
  return ({ loads, rebuilds }) => [
    [{ pool: 'load' }, loads[field]],
    [{ pool: 'rebuild' }, rebuilds[field]],
  ];
}

/** The library's metrics. Their names and labels are a public interface, which dashboards and alerts depend on. */
export const METRIC_DEFINITIONS: readonly MetricDefinition[] = [
  defineCounter('cache_hits_total', 'Reads served from a cache tier.', (snapshot) => [
    ...selectPerCache('localHits', { tier: 'local' })(snapshot),
    ...selectPerCache('redisHits', { tier: 'redis' })(snapshot),
  ]),
  defineCounter('cache_misses_total', 'Reads that found no entry.', selectPerCache('misses')),
  defineCounter(
    'cache_stale_serves_total',
    'Reads that returned an expired value.',
    selectPerCache('staleServes'),
  ),
  defineCounter(
    'cache_filter_rejections_total',
    'Reads that the Bloom filter rejected as absent.',
    selectPerCache('filterRejections'),
  ),
  defineCounter('cache_load_errors_total', 'Loader calls that failed.', selectPerCache('loadErrors')),
  defineHistogram('cache_load_duration_seconds', 'Duration of loader calls.', selectPerCache('loadTime')),
  defineCounter('cache_evictions_total', 'Keys evicted, and clears.', selectPerCache('evictions')),
  defineCounter(
    'cache_deferred_evictions_total',
    'Evictions that could not reach Redis at the time.',
    selectPerCache('deferredEvictions'),
  ),
  defineHistogram(
    'cache_eviction_duration_seconds',
    'Duration of calls that evict keys or clear.',
    selectPerCache('evictionTime'),
  ),
  defineCounter(
    'cache_checks_total',
    'Entries that the staleness checker compared.',
    selectPerCache('checks'),
  ),
  defineCounter(
    'cache_mismatches_total',
    'Stale entries that the checker found and evicted.',
    selectPerCache('mismatches'),
  ),
  defineCounter(
    'cache_inconclusive_checks_total',
    'Checks whose loader failed or varied.',
    selectPerCache('inconclusiveChecks'),
  ),
  defineGauge('cache_local_entries', 'Entries in the local tier.', selectPerCache('entries')),
  defineGauge(
    'cache_local_bytes',
    'An upper estimate of the heap that the local entries use.',
    selectPerCache('bytes'),
  ),
  defineCounter(
    'cache_tag_evictions_total',
    'Tags evicted.',
    selectOne(({ tags }) => tags.evictions),
  ),
  defineCounter(
    'cache_deferred_tag_evictions_total',
    'Tag evictions that could not reach Redis at the time.',
    selectOne(({ tags }) => tags.deferredEvictions),
  ),
  defineHistogram(
    'cache_tag_eviction_duration_seconds',
    'Duration of calls that evict tags.',
    selectOne(({ tags }) => tags.evictionTime),
  ),
  defineGauge('cache_pool_running', 'Loads and background refreshes in progress.', selectPerPool('running')),
  defineGauge(
    'cache_pool_queued',
    'Loads and background refreshes that are queued.',
    selectPerPool('queued'),
  ),
  defineGauge(
    'cache_breaker_open',
    '1 while Redis, or a part of a Cluster, is unavailable.',
    selectOne(({ state }) => Number(state !== 'up')),
    'max',
  ),
  defineGauge(
    'cache_members',
    'Instances that hold a read lease.',
    selectOne(({ memberCount }) => memberCount),
    'max',
  ),
  defineGauge(
    'cache_outbox_depth',
    'Committed evictions that are not yet confirmed.',
    selectOne(({ outbox }) => outbox?.depth),
    'max',
  ),
  defineGauge(
    'cache_outbox_lag_seconds',
    'The age of the oldest unconfirmed eviction.',
    selectOne(({ outbox }) => outbox && outbox.lagMs / 1000),
    'max',
  ),
  defineGauge(
    'lock_holders',
    'Locks that this instance holds.',
    selectOne(({ locks }) => locks.held),
  ),
  defineGauge(
    'lock_waiters',
    'Callers that wait for a lock.',
    selectOne(({ locks }) => locks.waiting),
  ),
  defineCounter('lock_attempts_total', 'Attempts to acquire a lock.', ({ locks }) => [
    [{ outcome: 'acquired' }, locks.acquired],
    [{ outcome: 'refused' }, locks.refused],
  ]),
  defineCounter(
    'lock_losses_total',
    'Locks lost while their work ran.',
    selectOne(({ locks }) => locks.lost),
  ),
  defineHistogram(
    'lock_wait_duration_seconds',
    'Time spent waiting for a lock, whatever the outcome.',
    selectOne(({ locks }) => locks.waitTime),
  ),
];
