/* A cache of pages with reference counts. One path forgets to give its reference back. */
#include <stdio.h>

struct page {
  int references, is_damaged;
};

void page_get(struct page *page) { page->references++; }
void page_put(struct page *page) { page->references--; }

static int read_page(struct page *page) {
  page_get(page);
  if (page->is_damaged)
    return 0;
  page_put(page);
  return 1;
}

int main(void) {
  struct page pages[3] = {[1] = {.is_damaged = 1}};
  int good = 0;
  for (int n = 0; n < 3; n++)
    good += read_page(&pages[n]);
  printf("%d pages read\n", good);
}
