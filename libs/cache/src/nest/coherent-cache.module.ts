import {
  type BeforeApplicationShutdown,
  ConfigurableModuleBuilder,
  Global,
  Inject,
  Logger,
  Module,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
  type OnModuleInit,
} from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { createOptionError } from '../common/errors.js';
import {
  type CoherentCacheOptions,
  type EngineSettings,
  parseEngineOptions,
} from '../engine/engine-options.js';
import { CacheEngine } from '../engine/cache-engine.js';
import { createDiagnostics } from '../diagnostics/create-diagnostics.js';
import { LockManager } from '../lock/index.js';
import { AppServices } from './app-services.js';
import { CacheMonitor } from './cache-monitor.js';
import { CacheService } from './cache.service.js';
import { LockService } from './lock.service.js';
import { instrumentTransactionHosts } from './transaction-hosts.js';
import { createTransactionProbe } from './transaction-probe.js';
import { SERVICES } from './wrap-method.js';

const { ConfigurableModuleClass, MODULE_OPTIONS_TOKEN } =
  new ConfigurableModuleBuilder<CoherentCacheOptions>().setClassMethodName('forRoot').build();

/**
 * Overriding this provider in a testing module replaces the module's `mode`, and keeps its other options.
 *
 * @example
 * ```ts
 * Test.createTestingModule({ imports: [AppModule] }).overrideProvider(CACHE_MODE).useValue('memory');
 * ```
 */
export const CACHE_MODE = Symbol('CACHE_MODE');

const SETTINGS = Symbol('settings');
const LOG_CONTEXT = 'CoherentCache';

/**
 * Provides `CacheService`, `LockService` and `CacheMonitor`, and enables the decorators. The module is global, so
 * import it once, with `forRoot` or `forRootAsync`.
 *
 * @throws CacheError `CACHE_INVALID_OPTION` at startup, if an option or the use of a decorator is invalid.
 * @example
 * ```ts
 * @Module({
 *   imports: [CoherentCacheModule.forRoot({ redis: 'redis://localhost:6379', namespace: 'shop' })],
 * })
 * export class AppModule {}
 * ```
 */
@Global()
@Module({
  providers: [
    { provide: CACHE_MODE, useValue: null },
    {
      provide: SETTINGS,
      inject: [MODULE_OPTIONS_TOKEN, CACHE_MODE, ModulesContainer],
      useFactory: (
        options: CoherentCacheOptions,
        mode: CoherentCacheOptions['mode'] | null,
        modules: ModulesContainer,
      ) =>
        // ClsModule is detected by name, because nestjs-cls may not be installed.
        parseEngineOptions(
          mode ? { ...options, mode } : options,
          modules.values().some(({ metatype }) => metatype.name === 'ClsModule'),
        ),
    },
    {
      provide: LockManager,
      inject: [SETTINGS, ModulesContainer],
      useFactory: ({ redis, keyspace, lock }: EngineSettings, modules: ModulesContainer) =>
        new LockManager({
          redis,
          keyspace,
          options: { ...lock },
          logger: new Logger(LOG_CONTEXT),
          isInMarkedTransaction: createTransactionProbe(modules),
        }),
    },
    {
      provide: CacheEngine,
      inject: [SETTINGS, LockManager],
      useFactory: (settings: EngineSettings, locks: LockManager) =>
        new CacheEngine(settings, locks, new Logger(LOG_CONTEXT), (engine, scheduler) =>
          createDiagnostics(engine, scheduler, locks, settings.checker ?? {}),
        ),
    },
    {
      provide: CacheService,
      inject: [CacheEngine],
      useFactory: (engine: CacheEngine) => new CacheService(engine),
    },
    {
      provide: CacheMonitor,
      inject: [CacheEngine],
      useFactory: (engine: CacheEngine) => new CacheMonitor(engine),
    },
    {
      provide: LockService,
      inject: [LockManager],
      useFactory: (locks: LockManager) => new LockService(locks),
    },
    {
      provide: SERVICES,
      inject: [ModulesContainer, CacheEngine, CacheService, LockService],
      useFactory: (modules: ModulesContainer, ...services: object[]) => new AppServices(modules, services),
    },
  ],
  exports: [CacheService, CacheMonitor, LockService, SERVICES],
})
export class CoherentCacheModule
  extends ConfigurableModuleClass
  implements OnModuleInit, OnApplicationBootstrap, BeforeApplicationShutdown, OnApplicationShutdown
{
  constructor(
    private readonly engine: CacheEngine,
    private readonly modules: ModulesContainer,
    @Inject(SERVICES) private readonly services: AppServices,
  ) {
    super();
  }

  async onModuleInit(): Promise<void> {
    const registrations = [...this.modules.values()].filter(
      ({ metatype }) => metatype === CoherentCacheModule,
    );
    if (registrations.length > 1) {
      throw createOptionError(
        'CoherentCacheModule',
        'is registered twice in this app. It is global, so call forRoot once',
      );
    }
    this.services.bindAll();
    instrumentTransactionHosts(this.modules, this.engine);
    await this.engine.start();
  }

  onApplicationBootstrap(): void {
    this.services.provideKeySources();
    this.engine.warnAboutUnbuiltFilters();
  }

  beforeApplicationShutdown(): Promise<void> {
    return this.engine.drain();
  }

  /**
   * The engine closes in the last shutdown phase, because requests are handled until the HTTP server has closed.
   */
  onApplicationShutdown(): Promise<void> {
    return this.engine.close();
  }
}
