/* A link with fast math adds a constructor that makes the whole thread flush small numbers to 0. The one here
 * runs before it, so that a module's start can undo that. */
#include <fenv.h>

static fenv_t before_loading;
static int just_loaded;

__attribute__((constructor(101))) static void note_float_state(void)
{
    just_loaded = !fegetenv(&before_loading);
}

static void restore_float_state(void)
{
    if (just_loaded)
        fesetenv(&before_loading);
    just_loaded = 0;
}
