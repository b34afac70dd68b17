/* Adds up a column. The total is read from a statement that no longer exists. */
#include <sqlite3.h>
#include <stdio.h>

int main(void) {
  sqlite3 *db;
  sqlite3_stmt *query;
  sqlite3_open(":memory:", &db);
  sqlite3_exec(db, "create table sales(cents); insert into sales values (80), (120)", NULL, NULL, NULL);
  sqlite3_prepare_v2(db, "select sum(cents) from sales", -1, &query, NULL);
  sqlite3_step(query);
  sqlite3_finalize(query);
  printf("%d\n", sqlite3_column_int(query, 0));
  return sqlite3_close(db);
}
