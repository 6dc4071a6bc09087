/* An STM32F2 or F4 on its 16 MHz reset clock: scenes on USART1 (PA10 in, PA9 out) at 115200 baud,
 * and PA5 high while the vehicle may drive. It needs no vendor library; with one, keep the ring and the loop.
 *
 *   arm-none-eabi-gcc -mcpu=cortex-m3 -mthumb -Os -nostartfiles -T stm32.ld -I../../src \
 *       main.c ../../src/kerbsight_{uart,scene,brake}.c -o brake.elf
 */
#include "kerbsight.h"

#ifndef CORE_HZ
#define CORE_HZ 16000000
#endif
#define BAUD 115200

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define RCC_AHB1ENR REGISTER(0x40023830)
#define RCC_APB2ENR REGISTER(0x40023844)
#define GPIOA_MODER REGISTER(0x40020000)
#define GPIOA_BSRR REGISTER(0x40020018)
#define GPIOA_AFRH REGISTER(0x40020024)
#define USART1_SR REGISTER(0x40011000)
#define USART1_DR REGISTER(0x40011004)
#define USART1_BRR REGISTER(0x40011008)
#define USART1_CR1 REGISTER(0x4001100C)
#define SYSTICK_CONTROL REGISTER(0xE000E010)
#define SYSTICK_RELOAD REGISTER(0xE000E014)
#define NVIC_ENABLE_32_TO_63 REGISTER(0xE000E104)
#define USART1_IRQ 37
#define DRIVE_PIN 5

static const kerbsight_vehicle VEHICLE = {
    .front_mm = 400, .half_width_mm = 350, .margin_mm = 500, .brake_mmps2 = 1500, .reaction_ms = 200};

static kerbsight receiver;
static volatile uint32_t now_ms;
static volatile uint8_t ring[256], head;

static void on_tick(void) { now_ms++; }

static void on_byte(void) {
    while (USART1_SR & 1 << 5) ring[head++] = (uint8_t)USART1_DR;
}

/* Replace these two with your motor driver and your encoders. */
static void drive(uint16_t limit_mmps) { GPIOA_BSRR = 1UL << (limit_mmps ? DRIVE_PIN : DRIVE_PIN + 16); }
#ifndef MEASURED_MMPS
#define MEASURED_MMPS KERBSIGHT_NOT_KNOWN
#endif

static void send_motion(int16_t speed_mmps, int16_t yaw_rate_mradps) {
    uint8_t frame[KERBSIGHT_MOTION_BYTES];
    kerbsight_motion(frame, speed_mmps, yaw_rate_mradps);
    for (uint8_t at = 0; at < sizeof frame; at++) {
        while (!(USART1_SR & 1 << 7)) continue;
        USART1_DR = frame[at];
    }
}

static void set_up(void) {
    RCC_AHB1ENR |= 1;
    RCC_APB2ENR |= 1 << 4;
    GPIOA_AFRH |= 7 << 4 | 7 << 8;
    GPIOA_MODER |= 1 << 2 * DRIVE_PIN | 2 << 2 * 9 | 2 << 2 * 10;
    USART1_BRR = (CORE_HZ + BAUD / 2) / BAUD;
    USART1_CR1 = 1 << 13 | 1 << 5 | 1 << 3 | 1 << 2; /* on, receive interrupt, transmit, receive */
    NVIC_ENABLE_32_TO_63 = 1 << (USART1_IRQ - 32);
    SYSTICK_RELOAD = CORE_HZ / 1000 - 1;
    SYSTICK_CONTROL = 7;
}

static void run(void) {
    uint32_t decided_ms = 0;
    for (uint8_t tail = 0;;) {
        __asm__ volatile("wfi");
        while (tail != head) kerbsight_feed(&receiver, ring[tail++], now_ms);
        if (now_ms - decided_ms < 20) continue;
        decided_ms = now_ms;
        const uint16_t limit_mmps = kerbsight_speed_limit_mmps(&receiver, &VEHICLE, now_ms);
        drive(limit_mmps);
        send_motion((int16_t)(MEASURED_MMPS), KERBSIGHT_NOT_KNOWN);
    }
}

extern uint32_t stack_top[], data_source[], data_start[], data_end[], bss_end[];

void on_reset(void) {
    uint32_t *to = data_start;
    for (const uint32_t *from = data_source; to < data_end;) *to++ = *from++;
    while (to < bss_end) *to++ = 0;
    set_up();
    run();
}

static void on_fault(void) {
    for (;;) drive(0);
}

__attribute__((section(".vectors"), used)) static const struct {
    uint32_t *stack;
    void (*handlers[16 + USART1_IRQ])(void);
} VECTORS = {stack_top, {on_reset, on_fault, on_fault, [14] = on_tick, [15 + USART1_IRQ] = on_byte}};
