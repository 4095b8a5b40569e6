import { prepareCheckout } from './support/prepare.ts';
import { fail } from './support/processes.ts';

await prepareCheckout().catch(fail);

// Imported only now, because it needs the installed packages.
const { main } = await import('../chaos/main.ts');
await main(process.argv.slice(2)).catch(fail);
