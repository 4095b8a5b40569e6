import { Body, Controller, Get, HttpCode, Param, Post, Query } from '@nestjs/common';
import { ApiTags } from '@nestjs/swagger';
import { AdminOnly } from '../../common/http/admin.guard.js';
import { ApiEndpoint } from '../../common/http/openapi.decorators.js';
import { SAMPLE_ORDER_IDS } from '../../common/http/sample-ids.js';
import { requireFound } from '../../common/validation/errors.js';
import {
  createPageSchema,
  type CursorQuery,
  cursorQuerySchema,
  type Page,
} from '../../common/validation/pagination.js';
import { LoggedIn, Me } from '../../user/login/logged-in.guard.js';
import { NO_SUCH_USER, sampleUserParam } from '../../user/users/route-parameters.js';
import { ApiIdempotencyKey, IdempotencyKey } from '../payments/idempotency.decorators.js';
import { WalletService } from '../wallet/wallet.service.js';
import {
  type Order,
  orderIdSchema,
  type OrderLineItem,
  orderLineItemSchema,
  orderSchema,
  type Redemption,
  redemptionSchema,
  type Refund,
  refundSchema,
} from './order.schemas.js';
import { OrderService } from './order.service.js';

// An order can be closed only once, so the redeem and refund examples use different sample orders.
const [redeemIdParam, refundIdParam] = SAMPLE_ORDER_IDS.map((example) => ({
  schema: orderIdSchema.meta({ example }),
}));
const ORDER_NOT_FOUND = 'I have no such order.';
const CLOSE_RESPONSES = {
  200: orderSchema,
  404: ORDER_NOT_FOUND,
  409: 'It was already redeemed or refunded.',
};

/** Handles `/orders` and `/users/:id/orders`. */
@ApiTags('Orders')
@Controller()
export class OrderController {
  constructor(
    private readonly orders: OrderService,
    private readonly wallets: WalletService,
  ) {}

  @Post('orders')
  @LoggedIn()
  @ApiIdempotencyKey()
  @ApiEndpoint('placeOrder', 'Buy a voucher with my wallet', {
    201: orderSchema,
    409: 'The stock, sale window, limit per user, price or balance does not allow the order.',
  })
  placeOrder(
    @Me() currentUserId: string,
    @Body({ schema: orderLineItemSchema }) lineItem: OrderLineItem,
    @IdempotencyKey() idempotencyKey: string,
  ): Promise<Order> {
    return this.orders.placeOrder(currentUserId, lineItem, idempotencyKey);
  }

  @Get('orders')
  @LoggedIn()
  @ApiEndpoint('listOrders', 'List my orders, newest first', { 200: createPageSchema(orderSchema) })
  listOrders(
    @Me() currentUserId: string,
    @Query({ schema: cursorQuerySchema }) query: CursorQuery,
  ): Promise<Page<Order>> {
    return this.orders.list(currentUserId, query);
  }

  @Get('orders/:id')
  @LoggedIn()
  @ApiEndpoint('getOrder', 'Get one of my orders', { 200: orderSchema, 404: ORDER_NOT_FOUND })
  async getOrder(@Me() currentUserId: string, @Param('id', redeemIdParam!) id: string): Promise<Order> {
    return requireFound(await this.orders.findById(currentUserId, id), 'order');
  }

  @Post('orders/:id/redeem')
  @HttpCode(200)
  @LoggedIn()
  @ApiEndpoint('redeemOrder', 'Redeem one of my orders', CLOSE_RESPONSES)
  redeemOrder(@Me() currentUserId: string, @Param('id', redeemIdParam!) id: string): Promise<Order> {
    return this.orders.redeemOrder(currentUserId, id);
  }

  @Post('orders/:id/refund')
  @HttpCode(200)
  @LoggedIn()
  @ApiEndpoint('refundOrder', 'Refund one of my orders', CLOSE_RESPONSES)
  refundOrder(@Me() currentUserId: string, @Param('id', refundIdParam!) id: string): Promise<Order> {
    return this.orders.refundOrder(currentUserId, id);
  }

  @Post('orders/redeem')
  @HttpCode(200)
  @AdminOnly()
  @ApiEndpoint('redeemOrderAsAdmin', 'Redeem the order whose id a buyer presents', {
    ...CLOSE_RESPONSES,
    404: 'There is no such order.',
  })
  redeemOrderAsAdmin(@Body({ schema: redemptionSchema }) redemption: Redemption): Promise<Order> {
    return this.orders.redeemOrderAsAdmin(redemption);
  }

  @Post('orders/refund')
  @HttpCode(200)
  @AdminOnly()
  @ApiEndpoint('refundOrderAsAdmin', "Refund any user's order", {
    ...CLOSE_RESPONSES,
    404: 'There is no such order.',
  })
  refundOrderAsAdmin(@Body({ schema: refundSchema }) refund: Refund): Promise<Order> {
    return this.orders.refundOrderAsAdmin(refund);
  }

  @Get('users/:id/orders')
  @AdminOnly()
  @ApiEndpoint('listUserOrders', "List a user's orders, newest first", {
    200: createPageSchema(orderSchema),
    404: NO_SUCH_USER,
  })
  async listUserOrders(
    @Param('id', sampleUserParam) id: string,
    @Query({ schema: cursorQuerySchema }) query: CursorQuery,
  ): Promise<Page<Order>> {
    return this.orders.list(await this.wallets.requireOwnerId(id), query);
  }
}
