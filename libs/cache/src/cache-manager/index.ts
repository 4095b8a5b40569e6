export { CoherentCacheInterceptor } from './coherent-cache.interceptor.js';
export { CoherentCacheManagerModule } from './coherent-cache-manager.module.js';
export type { CacheManagerOptions } from './options.js';
