// Jest's ESM loader can only link Nest's packages in this order.
await import('@nestjs/common');
await import('@nestjs/core');

export {};
