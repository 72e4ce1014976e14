#include "io/interruption.h"

static void on_signal(uv_signal_t *handle, int signal_number)
{
    Interruption *interruption = handle->data;

    interruption_close(interruption);
    interruption->signal_number = signal_number;
    interruption->arrived(interruption);
}

void interruption_watch(Interruption *interruption, uv_loop_t *loop,
                        void (*arrived)(Interruption *interruption))
{
    sigset_t wanted;

    *interruption = (Interruption){.arrived = arrived};
    signals_stopping(&wanted);
    for (int number = 1; number < NSIG; number++) {
        uv_signal_t *handle = interruption->handles + interruption->count;

        if (sigismember(&wanted, number) == 1 && uv_signal_init(loop, handle) == 0) {
            interruption->count++;
            handle->data = interruption;
            uv_signal_start(handle, on_signal, number);
            uv_unref((uv_handle_t *)handle);
        }
    }
}

void interruption_close(Interruption *interruption)
{
    while (interruption->count > 0)
        uv_close((uv_handle_t *)&interruption->handles[--interruption->count], NULL);
}
