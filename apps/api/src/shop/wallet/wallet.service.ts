import { Injectable } from '@nestjs/common';
import { createValidationError, requireFound } from '../../common/validation/errors.js';
import { type CursorQuery, cursorQuerySchema, type Page } from '../../common/validation/pagination.js';
import { parseInput } from '../../common/validation/parse-input.js';
import { userId } from '../../user/users/user.schemas.js';
import { UserService } from '../../user/users/user.service.js';
import { IdempotentRequest } from '../payments/idempotent-request.js';
import { PaymentTransactionRunner } from '../payments/payment-transaction-runner.js';
import { PaymentRepository } from '../payments/payment.repository.js';
import { WalletRepository } from './wallet.repository.js';
import {
  type Credit,
  creditSchema,
  type LedgerEntry,
  type Transfer,
  transferSchema,
  type Wallet,
} from './wallet.schemas.js';

/** Reads wallets, and credits and transfers money. In each method, `user` is the id of the wallet's owner. */
@Injectable()
export class WalletService {
  constructor(
    private readonly repository: WalletRepository,
    private readonly paymentRepository: PaymentRepository,
    private readonly transactions: PaymentTransactionRunner,
    private readonly users: UserService,
  ) {}

  /** Returns the balance in minor units, which is 0 for a user without ledger entries. */
  async getWallet(user: string): Promise<Wallet> {
    return (await this.repository.findByOwner(parseInput(userId, user, 'user'))) ?? { balance: 0 };
  }

  /** Returns the id of a user, or of a deleted account whose wallet was kept. Throws a 404 for any other id. */
  async requireOwnerId(user: string): Promise<string> {
    const id = parseInput(userId, user, 'user');
    requireFound((await this.users.findById(id)) ?? (await this.repository.findByOwner(id)), 'user');
    return id;
  }

  /** Returns a page of the user's ledger entries, newest first. */
  async listLedgerEntries(user: string, query: CursorQuery = {}): Promise<Page<LedgerEntry>> {
    return await this.repository.findLedgerPage(
      parseInput(userId, user, 'user'),
      parseInput(cursorQuerySchema, query, 'query'),
    );
  }

  /** Adds money to the wallet on behalf of the admin, once per `idempotencyKey`, and returns the ledger entry. */
  async creditWallet(user: string, credit: Credit, idempotencyKey: string): Promise<LedgerEntry> {
    const { amount, note } = parseInput(creditSchema, credit, 'body');
    const id = await this.users.requireUserId(user);
    const idempotentRequest = new IdempotentRequest('admin', idempotencyKey, ['credit', id, amount, note]);
    return await this.transactions.runTransaction({ rowKeys: [`user:${id}`], idempotentRequest }, () =>
      this.repository.insertCredit(id, amount, note),
    );
  }

  /** Transfers money to `transfer.userId`, once per `idempotencyKey`, and returns the sender's ledger entry. */
  async transferFunds(user: string, transfer: Transfer, idempotencyKey: string): Promise<LedgerEntry> {
    const senderId = parseInput(userId, user, 'user');
    const { userId: recipientId, amount, note } = parseInput(transferSchema, transfer, 'body');
    if (recipientId === senderId)
      throw createValidationError({ field: 'userId', message: 'must be another user' });
    const idempotentRequest = new IdempotentRequest(senderId, idempotencyKey, [
      'transfer',
      recipientId,
      amount,
      note,
    ]);
    return await this.transactions.runTransaction(
      { rowKeys: [`user:${senderId}`, `user:${recipientId}`], idempotentRequest },
      async () => {
        // Locking both wallets in id order first prevents a deadlock with a transfer in the opposite direction.
        await this.paymentRepository.lockWallets(senderId, recipientId);
        return this.repository.insertTransfer(senderId, recipientId, amount, note);
      },
    );
  }
}
