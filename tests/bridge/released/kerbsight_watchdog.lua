-- Stops an ArduPilot Rover or Copter when its proximity sensor falls silent. ArduPilot itself drives on.
-- Copy it to APM/scripts and set SCR_ENABLE to 1. See docs/ardupilot.md.

local PERIOD_MS = 50
local GOOD = 2 -- a proximity status
local CRITICAL, INFO = 2, 6
local TABLE_KEY = 147

local VEHICLES = {
  -- Rover: Hold, from any mode but Manual and Hold.
  [1] = { stop = 4, guards = function(mode) return mode ~= 0 and mode ~= 4 end },
  -- Copter: Brake, from AltHold, Auto, Guided, Loiter, PosHold, Follow and ZigZag.
  -- RTL and Land are left alone, since a battery failsafe may have chosen them.
  [2] = {
    stop = 17,
    guards = function(mode)
      return (mode >= 2 and mode <= 5) or mode == 16 or mode == 23 or mode == 24
    end,
  },
}
local this = assert(VEHICLES[FWVersion:type()], "Kerbsight: the watchdog is for Rover and Copter")

-- Kerbsight reads KSW_ENABLE to tell whether this script is there.
assert(param:add_table(TABLE_KEY, "KSW_", 1), "Kerbsight: another script has table key 147")
assert(param:add_param(TABLE_KEY, 1, "ENABLE", 1), "Kerbsight: cannot add KSW_ENABLE")

local stopped, warned = false, false

-- It stops the vehicle once for each outage, so that the pilot can then choose a mode and bring it home.
local function update()
  if proximity:get_status() == GOOD or not arming:is_armed() or param:get("KSW_ENABLE") == 0 then
    if stopped and arming:is_armed() then gcs:send_text(INFO, "Kerbsight: back; choose a mode to go on") end
    stopped, warned = false, false
  elseif not stopped and this.guards(vehicle:get_mode()) then
    stopped = vehicle:set_mode(this.stop)
    if stopped or not warned then
      gcs:send_text(CRITICAL, stopped and "Kerbsight: silent, stopping" or "Kerbsight: silent, CANNOT STOP")
    end
    warned = true
  end
  return update, PERIOD_MS
end

return update, PERIOD_MS
