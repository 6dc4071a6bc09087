// Passes a throttle on to a motor, no faster than Kerbsight allows. Wiring: docs/arduino.md.
#include <kerbsight.h>

const uint8_t THROTTLE_PIN = A0, MOTOR_PIN = 9, BRAKE_PIN = 8;
const uint16_t TOP_SPEED_MMPS = 1500;  // at full PWM

// Bumper, half width and margin in mm, brakes in mm/s2, reaction in ms. Measure your own.
const kerbsight_vehicle VEHICLE = {400, 350, 500, 1500, 200};

static kerbsight receiver;
static uint32_t decided_ms;

void setup() {
  digitalWrite(BRAKE_PIN, HIGH);
  pinMode(BRAKE_PIN, OUTPUT);
  Serial.begin(115200);
}

void loop() {
  // The UART's buffer holds 5 ms of bytes, so nothing in this loop may call delay().
  while (Serial.available()) kerbsight_feed(&receiver, Serial.read(), millis());
  if (millis() - decided_ms < 20) return;
  decided_ms = millis();

  const uint16_t wanted = map(analogRead(THROTTLE_PIN), 0, 1023, 0, TOP_SPEED_MMPS);
  const uint16_t limit = kerbsight_speed_limit_mmps(&receiver, &VEHICLE, millis());
  analogWrite(MOTOR_PIN, map(min(wanted, limit), 0, TOP_SPEED_MMPS, 0, 255));
  digitalWrite(BRAKE_PIN, limit == 0);

  // With wheel encoders, send what they measure:
  //   uint8_t frame[KERBSIGHT_MOTION_BYTES];
  //   kerbsight_motion(frame, speed_mmps, yaw_rate_mradps);
  //   Serial.write(frame, sizeof frame);
}
