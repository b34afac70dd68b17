/* A vending machine in three components. Between operations, the value of the goods sold equals the money in the safe.
 * One refund breaks that, unless the program is run with --fixed. */
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define OPERATION __attribute__((noinline, noclone))

enum { WATER, JUICE, COFFEE, ITEMS };

struct {
    int price, stock, sold;
} shelf[ITEMS] = {[WATER] = {80, 3, 0}, [JUICE] = {120, 2, 0}, [COFFEE] = {150, 2, 0}};

/* Holds the customer's coins until a sale. */
struct {
    int credit;
} slot;

struct {
    int total;
} safe;

static bool is_fixed;

OPERATION void insert_coin(int value)
{
    slot.credit += value;
}

OPERATION void sell(int item, int price)
{
    shelf[item].stock--;
    shelf[item].sold++;
    slot.credit -= price;
    safe.total += price;
}

/* Gives back credit, and returns what is left of it. */
OPERATION int refund(int amount)
{
    slot.credit -= amount;
    /* The slot has only small coins, so large change comes from the safe, which the slot should then repay. */
    if (amount > 50 && !is_fixed)
        safe.total -= amount;
    return slot.credit;
}

static void serve(int item, int coin)
{
    while (slot.credit < shelf[item].price)
        insert_coin(coin);
    sell(item, shelf[item].price);
    if (slot.credit > 0)
        refund(slot.credit);
}

int main(int argc, char **argv)
{
    is_fixed = argc > 1 && strcmp(argv[1], "--fixed") == 0;
    serve(WATER, 50);
    serve(COFFEE, 50);
    serve(JUICE, 100);
    serve(WATER, 20);
    printf("%d in the safe\n", safe.total);
}
