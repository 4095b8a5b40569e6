import { type LockService, WithLock } from '@app/cache';

export class Decorated {
  @WithLock('fixed')
  async fixed(_id: number): Promise<void> {}

  @WithLock(['a', 'b'], { wait: 0 })
  async several(): Promise<void> {}

  @WithLock((id: number) => `shop:${id}`)
  async fewerArguments(_id: number, _patch: object): Promise<void> {}

  @WithLock((id) => `shop:${id}`)
  async unannotated(_id: number): Promise<void> {}

  @WithLock((from: number, to: number) => [`shop:${from}`, `shop:${to}`], { wait: '5s' })
  async merge(_from: number, _to: number): Promise<void> {}

  // @ts-expect-error The method's argument is a string.
  @WithLock((id: number) => `shop:${id}`)
  async wrongArgument(_id: string): Promise<void> {}

  // @ts-expect-error The method has no second argument.
  @WithLock((id: number, other: number) => `shop:${id}:${other}`)
  async missingArgument(_id: number): Promise<void> {}

  // @ts-expect-error A name is text.
  @WithLock((id: number) => id)
  async numericName(_id: number): Promise<void> {}

  // @ts-expect-error The method must return a promise.
  @WithLock('sync')
  synchronous(): void {}
}

export async function service(locks: LockService): Promise<number> {
  await using lock = await locks.acquire('a', { signal: AbortSignal.timeout(10) });
  lock.signal.throwIfAborted();
  // @ts-expect-error The result has the work's type.
  const _text: string = await locks.using('a', () => Promise.resolve(1));
  // @ts-expect-error A wait is a duration.
  await locks.using('a', () => 1, { wait: 'soon' });
  return await locks.using(['a', 'b'], ({ signal }) => Number(signal.aborted));
}
