import { Module } from '@nestjs/common';
import { SettingsModule } from '../common/config/settings.module.js';
import { LoginModule } from '../user/login/login.module.js';
import { CartController } from './cart/cart.controller.js';
import { CartModule } from './cart/cart.module.js';
import { OrderController } from './orders/order.controller.js';
import { OrderModule } from './orders/order.module.js';
import { RaffleController } from './raffles/raffle.controller.js';
import { RaffleModule } from './raffles/raffle.module.js';
import { VoucherController } from './vouchers/voucher.controller.js';
import { VoucherModule } from './vouchers/voucher.module.js';
import { WalletController } from './wallet/wallet.controller.js';
import { WalletModule } from './wallet/wallet.module.js';

/** Provides the routes under `/wallet`, `/vouchers`, `/cart`, `/orders` and `/raffles`. */
@Module({
  imports: [SettingsModule, LoginModule, WalletModule, VoucherModule, CartModule, OrderModule, RaffleModule],
  controllers: [WalletController, VoucherController, CartController, OrderController, RaffleController],
})
export class TradeRoutesModule {}
