export { CoherentCacheHealthIndicator } from './health-indicator.js';
