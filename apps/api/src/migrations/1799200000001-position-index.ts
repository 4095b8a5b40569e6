import type { MigrationInterface, QueryRunner } from 'typeorm';

/**
 * Keeps the index of nearby search balanced, in whatever order shops are inserted.
 *
 * `cube` splits index pages so unevenly that sorted coordinates make the index grow quadratically. GiST chooses and
 * splits pages by the first column, so a `point`, whose splits are balanced, comes first. Searches use only the second
 * column. GiST falls back to that column for points that are equal or on one axis-parallel line, so each point is
 * offset by about a metre, in a direction that depends on its id.
 */
export class PositionIndex1799200000001 implements MigrationInterface {
  async up(runner: QueryRunner): Promise<void> {
    await replaceIndex(runner, 'point(longitude + sin(id) / 1e5, latitude + cos(id) / 1e5), ');
  }

  async down(runner: QueryRunner): Promise<void> {
    await replaceIndex(runner, '');
  }
}

async function replaceIndex(runner: QueryRunner, leadingColumnsSql: string): Promise<void> {
  await runner.query(`
    DROP INDEX shops_by_position;
    CREATE INDEX shops_by_position ON shops USING gist (${leadingColumnsSql}shop_position(latitude, longitude))
      WHERE latitude IS NOT NULL AND longitude IS NOT NULL`);
}
