import type { MigrationInterface } from 'typeorm';
import { Outbox1799107100000 } from './1799107100000-outbox.js';
import { ShopsAndUsers1799107200000 } from './1799107200000-shops-and-users.js';
import { ShopAndUserTriggers1799107300000 } from './1799107300000-shop-and-user-triggers.js';
import { Logins1799107400000 } from './1799107400000-logins.js';
import { LoginTriggers1799107400001 } from './1799107400001-login-triggers.js';
import { People1799107500000 } from './1799107500000-people.js';
import { PeopleTriggers1799107500001 } from './1799107500001-people-triggers.js';
import { TagsPlacesAndViews1799107600000 } from './1799107600000-tags-places-and-views.js';
import { DiscoveryTriggers1799107600001 } from './1799107600001-discovery-triggers.js';
import { Wallets1799107700000 } from './1799107700000-wallets.js';
import { Orders1799107700001 } from './1799107700001-orders.js';
import { Raffles1799107700002 } from './1799107700002-raffles.js';
import { VoucherTriggers1799107700003 } from './1799107700003-voucher-triggers.js';
import { OutboxUpgrade1799200000000 } from './1799200000000-outbox-upgrade.js';
import { PositionIndex1799200000001 } from './1799200000001-position-index.js';
import { ShopSearch1799300000000 } from './1799300000000-shop-search.js';
import { ExplicitIds1799300000001 } from './1799300000001-explicit-ids.js';
import { Catalogue1799300000002 } from './1799300000002-catalogue.js';
import { CatalogueTriggers1799300000003 } from './1799300000003-catalogue-triggers.js';
import { RaisedPrices1799400000000 } from './1799400000000-raised-prices.js';
import { PhoneFormat1799400000001 } from './1799400000001-phone-format.js';
import { AccountDeletion1799400000002 } from './1799400000002-account-deletion.js';
import { QueryTracking1799500000000 } from './1799500000000-query-tracking.js';
import { OrderStatement1799600000000 } from './1799600000000-order-statement.js';

/**
 * Every migration, in execution order. The database stores the class name of each migration that has run,
 * so a released migration is never renamed or edited.
 */
export const migrations: Array<new () => MigrationInterface> = [
  Outbox1799107100000,
  ShopsAndUsers1799107200000,
  ShopAndUserTriggers1799107300000,
  Logins1799107400000,
  LoginTriggers1799107400001,
  People1799107500000,
  PeopleTriggers1799107500001,
  TagsPlacesAndViews1799107600000,
  DiscoveryTriggers1799107600001,
  Wallets1799107700000,
  Orders1799107700001,
  Raffles1799107700002,
  VoucherTriggers1799107700003,
  OutboxUpgrade1799200000000,
  PositionIndex1799200000001,
  ShopSearch1799300000000,
  ExplicitIds1799300000001,
  Catalogue1799300000002,
  CatalogueTriggers1799300000003,
  RaisedPrices1799400000000,
  PhoneFormat1799400000001,
  AccountDeletion1799400000002,
  QueryTracking1799500000000,
  OrderStatement1799600000000,
];
