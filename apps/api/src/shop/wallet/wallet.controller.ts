import { Body, Controller, Get, Param, Post, Query } from '@nestjs/common';
import { ApiTags } from '@nestjs/swagger';
import { AdminOnly } from '../../common/http/admin.guard.js';
import { ApiEndpoint } from '../../common/http/openapi.decorators.js';
import {
  createPageSchema,
  type CursorQuery,
  cursorQuerySchema,
  type Page,
} from '../../common/validation/pagination.js';
import { LoggedIn, Me } from '../../user/login/logged-in.guard.js';
import { NO_SUCH_USER, sampleUserParam } from '../../user/users/route-parameters.js';
import { ApiIdempotencyKey, IdempotencyKey } from '../payments/idempotency.decorators.js';
import {
  type Credit,
  creditSchema,
  type LedgerEntry,
  ledgerEntrySchema,
  type Transfer,
  transferSchema,
  type Wallet,
  walletSchema,
} from './wallet.schemas.js';
import { WalletService } from './wallet.service.js';

/** Handles `/wallet` and `/users/:id/wallet`. */
@ApiTags('Wallet')
@Controller()
export class WalletController {
  constructor(private readonly wallets: WalletService) {}

  @Get('wallet')
  @LoggedIn()
  @ApiEndpoint('getWallet', 'Get my balance, in minor units', { 200: walletSchema })
  getWallet(@Me() currentUserId: string): Promise<Wallet> {
    return this.wallets.getWallet(currentUserId);
  }

  @Get('wallet/ledger')
  @LoggedIn()
  @ApiEndpoint('listLedgerEntries', 'List my ledger, newest first', {
    200: createPageSchema(ledgerEntrySchema),
  })
  listLedgerEntries(
    @Me() currentUserId: string,
    @Query({ schema: cursorQuerySchema }) query: CursorQuery,
  ): Promise<Page<LedgerEntry>> {
    return this.wallets.listLedgerEntries(currentUserId, query);
  }

  @Post('wallet/transfer')
  @LoggedIn()
  @ApiIdempotencyKey()
  @ApiEndpoint('transferFunds', 'Send money to another user', {
    201: ledgerEntrySchema,
    409: 'The balance is too low.',
  })
  transferFunds(
    @Me() currentUserId: string,
    @Body({ schema: transferSchema }) transfer: Transfer,
    @IdempotencyKey() idempotencyKey: string,
  ): Promise<LedgerEntry> {
    return this.wallets.transferFunds(currentUserId, transfer, idempotencyKey);
  }

  @Post('users/:id/wallet/credit')
  @AdminOnly()
  @ApiIdempotencyKey()
  @ApiEndpoint('creditWallet', "Credit a user's wallet", {
    201: ledgerEntrySchema,
    404: NO_SUCH_USER,
    409: 'The balance would exceed its maximum.',
  })
  creditWallet(
    @Param('id', sampleUserParam) id: string,
    @Body({ schema: creditSchema }) credit: Credit,
    @IdempotencyKey() idempotencyKey: string,
  ): Promise<LedgerEntry> {
    return this.wallets.creditWallet(id, credit, idempotencyKey);
  }

  @Get('users/:id/wallet')
  @AdminOnly()
  @ApiEndpoint('getUserWallet', "Get a user's balance", { 200: walletSchema, 404: NO_SUCH_USER })
  async getUserWallet(@Param('id', sampleUserParam) id: string): Promise<Wallet> {
    return this.wallets.getWallet(await this.wallets.requireOwnerId(id));
  }

  @Get('users/:id/wallet/ledger')
  @AdminOnly()
  @ApiEndpoint('listUserLedgerEntries', "List a user's ledger, newest first", {
    200: createPageSchema(ledgerEntrySchema),
    404: NO_SUCH_USER,
  })
  async listUserLedgerEntries(
    @Param('id', sampleUserParam) id: string,
    @Query({ schema: cursorQuerySchema }) query: CursorQuery,
  ): Promise<Page<LedgerEntry>> {
    return this.wallets.listLedgerEntries(await this.wallets.requireOwnerId(id), query);
  }
}
