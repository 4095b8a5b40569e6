// Checked by the compiler only. Each @ts-expect-error fails the check if its line starts to compile.
import { defineCache } from '@app/cache';
import { defineTriggers } from '@app/cache/typeorm';

const shops = defineCache<number, string>('shop', { ttl: '1m' });
const follows = defineCache<{ userId: string; shopId: number }, boolean>('follow', { ttl: '1m' });
const pairs = defineCache<[string, bigint], boolean>('pair', { ttl: '1m' });

defineTriggers('follows', [
  { cache: shops, key: 'shop_id', dependsOn: [] },
  { cache: follows, key: { userId: 'user_id', shopId: 'shop_id' } },
  { cache: pairs, key: ['user_id', { column: 'id', as: 'bigint' }] },
]);

// @ts-expect-error: a field is missing
defineTriggers('follows', [{ cache: follows, key: { userId: 'user_id' } }]);
// @ts-expect-error: the key is an object
defineTriggers('follows', [{ cache: follows, key: 'user_id' }]);
// @ts-expect-error: the key is one value
defineTriggers('follows', [{ cache: shops, key: ['shop_id'] }]);
// @ts-expect-error: the tuple is too short
defineTriggers('follows', [{ cache: pairs, key: ['user_id'] }]);
