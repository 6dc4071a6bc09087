/* Runs the example sketch on a simulated ATmega328P, with stdin on its UART at 115200 baud and 30 frames/s.
 * Prints the brake pin after each frame's period, and the most stack that was used. */
#include <simavr/avr_ioport.h>
#include <simavr/avr_uart.h>
#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <stdio.h>

enum { HZ = 16000000, FRAME = 15 + 239 /* a limit and its scene */, SILENT_PERIODS = 10 };
static unsigned lowest_sp = 0xFFFF;

static void run_until(avr_t *avr, avr_cycle_count_t cycle) {
    while (avr->cycle < cycle && avr_run(avr) == cpu_Running) {
        const unsigned sp = avr->data[R_SPL] | avr->data[R_SPH] << 8;
        if (sp < lowest_sp && avr->sreg[S_I]) lowest_sp = sp;
    }
}

int main(int count, char **words) {
    static elf_firmware_t firmware;
    if (count != 2 || elf_read_firmware(words[1], &firmware)) return 2;
    avr_t *avr = avr_make_mcu_by_name("atmega328p");
    avr_init(avr);
    firmware.frequency = HZ;
    avr_load_firmware(avr, &firmware);
    uint32_t flags = 0;
    avr_ioctl(avr, AVR_IOCTL_UART_SET_FLAGS('0'), &flags);
    avr_irq_t *uart = avr_io_getirq(avr, AVR_IOCTL_UART_GETIRQ('0'), UART_IRQ_INPUT);

    fputs("brake ", stdout);
    for (int period = 1, silent = 0; silent < SILENT_PERIODS; period++) {
        uint8_t frame[FRAME];
        const size_t size = fread(frame, 1, FRAME, stdin);
        silent += !size;
        run_until(avr, (avr_cycle_count_t)period * HZ / 30);
        for (size_t at = 0; at < size; at++) {
            avr_raise_irq(uart, frame[at]);
            run_until(avr, avr->cycle + HZ / 11520);
        }
        avr_ioport_state_t port;
        avr_ioctl(avr, AVR_IOCTL_IOPORT_GETSTATE('B'), &port);
        putchar('0' + (port.port & 1));
    }
    printf(" stack %u\n", avr->ramend - lowest_sp);
    return 0;
}
