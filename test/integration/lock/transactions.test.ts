import { randomUUID } from 'node:crypto';
import { CoherentCacheModule, LockService, WithLock } from '@app/cache';
import { beforeEach, expect, test } from '@jest/globals';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { ConflictException, Injectable } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { TypeOrmModule } from '@nestjs/typeorm';
import { ClsModule } from 'nestjs-cls';
import { Column, DataSource, Entity, PrimaryColumn } from 'typeorm';
import { deferCleanup, createLatch } from '../../support/test-utils.js';
import { createDatabase, getSharedRedisUrl } from '../../support/servers.js';
import { createLockDeployment, getOutcome } from '../../support/lock.js';

@Entity('vouchers')
class Voucher {
  @PrimaryColumn('int') id!: number;
  @Column('int') stock!: number;
  @Column('int') version!: number;
}

@Injectable()
class Vouchers {
  constructor(
    readonly host: TransactionHost<TransactionalAdapterTypeOrm>,
    readonly locks: LockService,
  ) {}

  async decrementStock() {
    const { stock } = await this.host.tx.findOneByOrFail(Voucher, { id: 1 });
    await this.host.tx.update(Voucher, 1, { stock: stock - 1 });
  }

  @WithLock('voucher')
  @Transactional()
  sell() {
    return this.decrementStock();
  }

  @Transactional()
  @WithLock('voucher')
  sellInWrongOrder() {
    return this.decrementStock();
  }

  @Transactional()
  sellInsideTransaction() {
    return this.sell();
  }

  @WithLock('voucher')
  @Transactional()
  async sellTwo() {
    await Promise.all([this.sell(), this.sell()]);
  }

  @Transactional()
  @WithLock('printer', { allowInTransaction: true })
  print() {
    return this.decrementStock();
  }
}

let url: string;
let db: DataSource;
const getStock = async () => (await db.manager.findOneByOrFail(Voucher, { id: 1 })).stock;

beforeEach(async () => {
  url = await createDatabase();
  db = await new DataSource({ type: 'postgres', url, entities: [Voucher], synchronize: true }).initialize();
  deferCleanup(() => db.destroy());
  await db.manager.insert(Voucher, { id: 1, stock: 100, version: 1 });
});

async function startApp(lock = {}) {
  const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
  const app = await Test.createTestingModule({
    imports: [
      TypeOrmModule.forRoot({ type: 'postgres', url, entities: [Voucher] }),
      ClsModule.forRoot({ plugins: [new ClsPluginTransactional({ adapter })] }),
      CoherentCacheModule.forRoot({ redis: getSharedRedisUrl(), namespace: randomUUID(), lock }),
    ],
    providers: [Vouchers],
  }).compile();
  await app.init();
  deferCleanup(() => app.close());
  return app.get(Vouchers);
}

test('the lock is released after the commit', async () => {
  // The commit is delayed, so a caller that acquired the lock before it completes would read the old stock.
  await db.query(`
    CREATE FUNCTION delay_commit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.03); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER slow_commit AFTER UPDATE ON vouchers INITIALLY DEFERRED
      FOR EACH ROW EXECUTE FUNCTION delay_commit()`);
  const vouchers = await startApp();
  await Promise.all(Array.from({ length: 10 }, () => vouchers.sell()));
  expect(await getStock()).toBe(90);
});

test.each(['sellInWrongOrder', 'sellInsideTransaction'])(
  '%s is an error, and writes nothing',
  async (method) => {
    await expect((await startApp())[method]()).rejects.toMatchObject({
      code: 'LOCK_IN_TRANSACTION',
      message: expect.stringContaining('put @WithLock above @Transactional'),
    });
    expect(await getStock()).toBe(100);
  },
);

test('a lock taken before the transaction can be re-entered inside it', async () => {
  await (await startApp()).sellTwo();
  expect(await getStock()).toBe(98);
});

test('allowInTransaction permits an unrelated lock inside a transaction', async () => {
  await (await startApp()).print();
  expect(await getStock()).toBe(99);
});

test("the inTransaction option reports another library's transactions", async () => {
  const runner = db.createQueryRunner();
  deferCleanup(() => runner.release());
  const locks = createLockDeployment({ inTransaction: () => runner.isTransactionActive }).createInstance();
  const sell = () => getOutcome(locks.using('voucher', () => {}));
  expect([await runner.manager.transaction(sell), await sell()]).toEqual(['LOCK_IN_TRANSACTION', 'ok']);
});

test('the inTransaction option does not disable the detection of marked transactions', async () => {
  const vouchers = await startApp({ inTransaction: () => false });
  await expect(vouchers.sellInsideTransaction()).rejects.toMatchObject({ code: 'LOCK_IN_TRANSACTION' });
});

test('a version column rejects the write of a holder that has not detected the loss of its lock', async () => {
  const { createInstance, createInspector, keyspace } = createLockDeployment({ ttl: '1h' });
  const vouchers = db.getRepository(Voucher);
  // The example in docs/library/distributed-lock.md, with a pause between its read and its write.
  const sell = (id: number, pause: () => unknown) =>
    createInstance().using(`voucher:${id}`, async () => {
      const { stock, version } = await vouchers.findOneByOrFail({ id });
      await pause();
      const { affected } = await vouchers.update({ id, version }, { stock: stock - 1, version: version + 1 });
      if (affected === 0) throw new ConflictException('The voucher changed meanwhile.');
    });

  const [paused, resumed] = [createLatch(), createLatch()];
  const staleHolder = sell(1, () => (paused.resolve(), resumed.promise));
  await paused.promise;
  await createInspector().client.del(keyspace.getLockKeys('voucher:1')[0]);
  await sell(1, () => {});
  await sell(1, () => {});
  resumed.resolve();
  await expect(staleHolder).rejects.toMatchObject({
    code: 'LOCK_LOST',
    cause: expect.any(ConflictException),
  });
  expect(await getStock()).toBe(98);
});
