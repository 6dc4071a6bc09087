-- Holds an ArduPilot Rover or Copter to what Kerbsight allows, and stops it when Kerbsight falls silent.
-- ArduPilot itself drives on, and in several modes ignores obstacles. See docs/ardupilot.md.
-- Copy it to APM/scripts and set SCR_ENABLE to 1.

local PERIOD_MS = 40
local GRACE_MS = 150 -- past a message's own validity, for the next one's way down the wire
local CRITICAL, WARNING, INFO = 2, 4, 6
local TABLE_KEY = 147
local RELEASE_SWITCH = 300 -- the RCx_OPTION "Scripting 1"

local TUNNEL, COMMAND_INT, COMMAND_LONG = 385, 75, 76
local PAYLOAD_TYPE, VERSION, KERBSIGHT = 0xCB51, 1, 196
local BLIND, FENCED = 1, 2
local DIRECTIONS = 24
local CHANGE_SPEED, RETURN_TO_LAUNCH = 178, 20

local AT_REST_MPS = 0.2
local TURNING_MPS = 0.35 -- a Copter that is turned to look must stay slower
local STRAYING_MPS, STRAYING_M = 0.5, 0.25 -- how fast and far it may drift where it must not go
local DRIFT_MEMORY_S = 5
local RESUME_MPS = 0.3 -- the least limit that ends a stop
local COPTER_RESUME_MPS = 1.5 -- braked while it gathers speed, a Copter overshoots and swings back
local CRUISE_SHARE = 0.85 -- of the safe speed, so that a mission slows before it has to be braked
local AVOIDANCE_LAG_S, AVOIDANCE_MPS2 = 0.8, 0.4 -- avoidance that slows the vehicle less than this has failed
local BRAKE_JERK = 20 -- at the default of 5 m/s/s/s, Brake takes 4 m from 2 m/s
local DRAG_SHARE = 0.1 -- of each new sample, which averages out vibration
local FACING_RAD = math.rad(15)
local SCANNED_ITEMS = 10 -- of the mission, in one update

-- PILOT modes are flown by the sticks, and SELF modes go by themselves. OUTAGE ones are stopped only when
-- Kerbsight is blind or silent. All others are left alone, since a failsafe may have chosen RTL or Land.
local PILOT, SELF, OUTAGE = 1, 2, 3
local VEHICLES = {
  [1] = {
    stop = 4, auto = 10, guided = 15, speed = "WP_SPEED", speed_unit = 1, slowest = 0.1,
    modes = { [1] = PILOT, [3] = PILOT, [7] = PILOT, [5] = SELF, [6] = SELF, [8] = SELF, [9] = SELF, [10] = SELF, [15] = SELF },
  },
  [2] = {
    stop = 17, auto = 3, guided = 4, speed = "WPNAV_SPEED", speed_unit = 0.01, slowest = 0.2, flies = true,
    modes = { [5] = PILOT, [16] = PILOT, [3] = SELF, [4] = SELF, [23] = SELF, [2] = OUTAGE, [24] = OUTAGE },
  },
}
local this = assert(VEHICLES[FWVersion:type()], "Kerbsight: the watchdog is for Rover and Copter")

-- Kerbsight reads these to tell whether this script is there.
assert(param:add_table(TABLE_KEY, "KSW_", 2), "Kerbsight: another script has table key 147")
assert(param:add_param(TABLE_KEY, 1, "ENABLE", 1), "Kerbsight: cannot add KSW_ENABLE")
assert(param:add_param(TABLE_KEY, 2, "RESUME", 10), "Kerbsight: cannot add KSW_RESUME")
local ENABLE, RESUME = Parameter("KSW_ENABLE"), Parameter("KSW_RESUME")

mavlink:init(10, 3)
for _, id in ipairs({ TUNNEL, COMMAND_INT, COMMAND_LONG }) do mavlink:register_rx_msgid(id) end

-- Over DroneCAN no limits come, and the proximity sensor's health is all that there is to watch.
local expects_limits = false
for _, name in ipairs({ "PRX_TYPE", "PRX1_TYPE", "PRX2_TYPE", "PRX3_TYPE", "PRX4_TYPE" }) do
  expects_limits = expects_limits or param:get(name) == 2
end
local roll_stick = rc:get_channel(math.floor(param:get("RCMAP_ROLL")))
local pitch_stick = rc:get_channel(math.floor(param:get("RCMAP_PITCH")))
local throttle_stick = rc:get_channel(math.floor(param:get("RCMAP_THROTTLE")))

local now_ms = 0
local limits -- the last message, while it is valid
local asker -- the channel and system that wait for an answer
local outage_ms -- since when Kerbsight has been blind or silent
local held -- what the script has stopped, and will go back to
local taken_over, warned = false, false
local last_mode, was_armed = vehicle:get_mode(), false
local overrun -- when, and from what speed, the vehicle began to be too fast
local drift_north_m, drift_east_m = 0, 0
local drag_forward_mps2, drag_right_mps2 = 0, 0
local ordered_mps, scanned, slowed_mps = nil, 0, nil

local function say(severity, text) gcs:send_text(severity, "Kerbsight: " .. text) end

local function receive()
  for _ = 1, 10 do
    local message, channel = mavlink:receive_chan()
    if not message then return end
    local system, component, id = string.unpack("<BBI3", message, 8)
    if id == TUNNEL then
      local kind, _, _, _, version, flags, valid_ms, top_cmps = string.unpack("<HBBBBBHH", message, 13)
      if kind == PAYLOAD_TYPE and version == VERSION and component == KERBSIGHT then
        limits = {
          blind = flags & BLIND ~= 0, fenced = flags & FENCED ~= 0, top_mps = top_cmps / 100,
          safe = message:sub(24, 23 + DIRECTIONS), until_ms = now_ms + valid_ms + GRACE_MS,
        }
        asker, expects_limits = { channel = channel, system = system }, true
      end
    elseif string.unpack("<H", message, 41) == CHANGE_SPEED then
      local kind, speed_mps = string.unpack("<ff", message, 13)
      if kind <= 1 and speed_mps > 0 then ordered_mps, slowed_mps = speed_mps, nil end
    end
  end
end

-- The speed from which the vehicle still stops in time, towards a compass bearing.
local function safe_mps(bearing_rad)
  if not limits then return outage_ms and 0 or math.huge end
  local turn = (bearing_rad - ahrs:get_yaw()) / (2 * math.pi)
  local step = this.flies and 1 or DIRECTIONS // 2 -- a Rover goes ahead or astern
  return limits.safe:byte(math.floor(turn * DIRECTIONS / step + 0.5) * step % DIRECTIONS + 1) / 10
end

local function travel()
  local velocity = ahrs:get_velocity_NED()
  if not velocity then return 0, 0 end
  return math.sqrt(velocity:x() ^ 2 + velocity:y() ^ 2), math.atan(velocity:y(), velocity:x())
end

local function is_navigating(mode)
  if mode ~= this.guided then return mode == this.auto end
  return (vehicle:get_wp_distance_m() or 0) > 0
end

-- The compass bearing in which the sticks or the mission want to take the vehicle, where that is known.
local function wanted_bearing(mode)
  if this.modes[mode] == SELF then
    if not is_navigating(mode) or (vehicle:get_wp_distance_m() or 0) < 1 then return nil end
    return this.flies and math.rad(vehicle:get_wp_bearing_deg()) or ahrs:get_yaw()
  end
  local right = this.flies and roll_stick:norm_input_dz() or 0
  local forward = this.flies and -pitch_stick:norm_input_dz() or throttle_stick:norm_input_dz()
  if right == 0 and forward == 0 then return nil end
  return ahrs:get_yaw() + math.atan(right, forward)
end

-- Guided forgets its target with the mode. Rover does not give it, but gives the way there.
local function guided_target()
  local target = vehicle:get_target_location()
  if target or not is_navigating(this.guided) then return target end
  target = ahrs:get_location()
  if target then target:offset_bearing(vehicle:get_wp_bearing_deg(), vehicle:get_wp_distance_m()) end
  return target
end

-- Brake reads these parameters only on entering, so they are changed for that moment alone. It also takes
-- the whole lean for wind to hold against, and would fly on with it, so it may keep no more than the drag.
local function enter(mode)
  local kept = {}
  if this.flies and mode == this.stop then
    local drag_cmps2 = 100 * math.sqrt(drag_forward_mps2 ^ 2 + drag_right_mps2 ^ 2)
    for name, value in pairs({ PSC_JERK_XY = BRAKE_JERK, PSC_VELXY_IMAX = drag_cmps2 }) do
      kept[name] = param:get(name)
      if kept[name] then param:set(name, value) end
    end
  end
  local entered = vehicle:set_mode(mode)
  for name, value in pairs(kept) do param:set(name, value) end
  if entered then last_mode = mode end
  return entered
end

-- A multicopter's thrust is along its own vertical, so what it feels across that is drag.
local function feel_drag()
  local felt = ahrs:get_accel()
  drag_forward_mps2 = drag_forward_mps2 + DRAG_SHARE * (felt:x() - drag_forward_mps2)
  drag_right_mps2 = drag_right_mps2 + DRAG_SHARE * (felt:y() - drag_right_mps2)
end

local function stop(mode, why, bearing_rad)
  local target = mode == this.guided and guided_target() or nil
  bearing_rad = this.modes[mode] == SELF and (wanted_bearing(mode) or bearing_rad) or nil
  local resume_mps, turns = RESUME_MPS, this.flies and is_navigating(mode)
  if this.flies then -- a near waypoint needs less room
    local left_m = turns and vehicle:get_wp_distance_m() or math.huge
    resume_mps = math.max(RESUME_MPS, math.min(COPTER_RESUME_MPS, left_m))
  end
  if enter(this.stop) then
    held = { mode = mode, bearing_rad = bearing_rad, target = target, resume_mps = resume_mps, turns = turns }
    overrun, slowed_mps, drift_north_m, drift_east_m = nil, nil, 0, 0
    say(outage_ms and CRITICAL or WARNING, why .. ", stopping")
  elseif not warned then
    say(CRITICAL, why .. ", CANNOT STOP")
  end
  warned = not held
end

-- The speed that the mission or a ground station has asked for.
local function ordered_speed(mode)
  if mode == this.auto then
    local current = mission:get_current_nav_index()
    if current < scanned then scanned = 0 end
    for _ = 1, SCANNED_ITEMS do
      if scanned >= current then break end
      local item = mission:get_item(scanned)
      scanned = scanned + 1
      if item and item:command() == CHANGE_SPEED and item:param1() <= 1 and item:param2() > 0 then
        ordered_mps, slowed_mps = item:param2(), nil
      end
    end
  end
  return ordered_mps or (param:get(this.speed) or 0) * this.speed_unit
end

local function hold_speed(mode, bearing_rad)
  local ordered = ordered_speed(mode)
  local allowed = ordered
  if limits and not limits.fenced then
    allowed = math.min(ordered, math.max(math.min(limits.top_mps, CRUISE_SHARE * safe_mps(bearing_rad)), this.slowest))
  end
  -- A mode that is entered again starts at its parameter's speed, so an ordered one is set again too.
  local set_mps = slowed_mps or (not ordered_mps and ordered) or math.huge
  if allowed > 0 and (math.abs(allowed - set_mps) > 0.1 or (allowed == ordered and set_mps ~= ordered)) then
    if vehicle:set_desired_speed(allowed) then slowed_mps = allowed end
  end
end

-- Whether the vehicle goes faster than it may, and avoidance is not seen to slow it.
local function is_too_fast(speed_mps, bearing_rad)
  local safe, kept = safe_mps(bearing_rad), 1 - PERIOD_MS / 1000 / DRIFT_MEMORY_S
  local step_m = safe == 0 and speed_mps * PERIOD_MS / 1000 or 0
  drift_north_m = kept * drift_north_m + step_m * math.cos(bearing_rad)
  drift_east_m = kept * drift_east_m + step_m * math.sin(bearing_rad)
  if speed_mps <= math.max(safe + 0.1, STRAYING_MPS) then
    overrun = nil
    return not limits.fenced and safe == 0 and drift_north_m ^ 2 + drift_east_m ^ 2 > STRAYING_M ^ 2
  end
  if not limits.fenced then return true end
  overrun = overrun or { ms = now_ms, mps = speed_mps }
  local braking_s = math.max((now_ms - overrun.ms) / 1000 - AVOIDANCE_LAG_S, 0)
  return speed_mps > overrun.mps + 0.2 - AVOIDANCE_MPS2 * braking_s
end

local function guard(mode)
  local kind = this.modes[mode]
  if not kind or taken_over then return end
  if this.flies then
    local returning = mode == this.auto and mission:get_current_nav_id() == RETURN_TO_LAUNCH
    if returning or vehicle:is_taking_off() or vehicle:is_landing() or not vehicle:get_likely_flying() then return end
  end
  if not limits then
    if outage_ms then stop(mode, "silent") end
    return
  end
  if kind == OUTAGE and not limits.blind then return end
  local why = limits.blind and "blind" or "no way"
  local speed_mps, bearing_rad = travel()
  local wanted_rad = wanted_bearing(mode)
  local starting = speed_mps < STRAYING_MPS and wanted_rad and safe_mps(wanted_rad) == 0
  if is_too_fast(speed_mps, bearing_rad) then
    stop(mode, why, bearing_rad)
  elseif starting and (this.flies or not limits.fenced) then -- Loiter leans with the stick, even at a fence
    stop(mode, why)
  elseif is_navigating(mode) then
    hold_speed(mode, speed_mps > AT_REST_MPS and bearing_rad or wanted_rad or ahrs:get_yaw())
  end
end

-- A Copter that must go where no camera looks first turns to look, which Brake does not let it do.
local function turn_towards(bearing_rad, mode)
  local off_rad = (bearing_rad - ahrs:get_yaw() + math.pi) % (2 * math.pi) - math.pi
  if math.abs(off_rad) < FACING_RAD and mode ~= this.guided then return end
  if math.abs(off_rad) < FACING_RAD / 3 then
    enter(this.stop)
  elseif mode == this.guided or enter(this.guided) then
    local heading_deg = math.deg(bearing_rad) % 360
    vehicle:set_target_velaccel_NED(Vector3f(), Vector3f(), true, heading_deg, false, 0, false)
  end
end

local function resume_when_free(mode)
  local speed_mps, bearing_rad = travel()
  if mode ~= this.stop and (outage_ms or speed_mps > TURNING_MPS) then
    held.turns = held.turns and outage_ms ~= nil -- else someone is sending it Guided's commands
    enter(this.stop)
  end
  if outage_ms then
    held.for_good = held.for_good or now_ms - outage_ms > 1000 * RESUME:get()
    return
  end
  if held.for_good or (held.mode == this.auto and param:get("MIS_RESTART") ~= 0) then
    if not held.told then say(INFO, "back; choose a mode to go on") end
    held.told = true
    return
  end
  if speed_mps > AT_REST_MPS and (this.flies or speed_mps > safe_mps(bearing_rad)) then return end
  local wanted_rad = held.bearing_rad
  if this.modes[held.mode] ~= SELF then
    wanted_rad = wanted_bearing(held.mode)
    if wanted_rad and this.flies then return end -- it would lurch off with the stick, and overshoot in Brake
  end
  if wanted_rad and safe_mps(wanted_rad) < held.resume_mps then
    if held.turns then turn_towards(held.bearing_rad, mode) end
  elseif enter(held.mode) then
    if held.target then vehicle:set_target_location(held.target) end
    -- Before the leg is planned: a Copter does not slow until it has reached the speed that it set out for.
    if wanted_rad and (held.target or held.mode == this.auto) then hold_speed(held.mode, wanted_rad) end
    held = nil
    say(INFO, "going on")
  end
end

local function answer(mode)
  local switch = rc:get_aux_cached(RELEASE_SWITCH)
  local flags = 0
  for bit, set in ipairs({ is_navigating(mode), held ~= nil, taken_over, switch == 2, ENABLE:get() ~= 0 }) do
    if set then flags = flags | 1 << bit - 1 end
  end
  local reply = string.pack("<HBBBBBB", PAYLOAD_TYPE, asker.system, KERBSIGHT, 3, VERSION, mode, flags)
  mavlink:send_chan(asker.channel, TUNNEL, reply .. string.rep("\0", 125))
  asker = nil
end

local function update()
  now_ms = millis():toint()
  receive()
  if this.flies then feel_drag() end
  if limits and now_ms - limits.until_ms > 0 then limits = nil end
  local out = (limits and limits.blind) or (not limits and (expects_limits or proximity:get_status() ~= 2))
  outage_ms = out and (outage_ms or now_ms) or nil

  local mode, armed = vehicle:get_mode(), arming:is_armed() and ENABLE:get() ~= 0
  if mode ~= last_mode then -- by the pilot or a failsafe
    taken_over = was_armed and out and this.modes[mode] ~= nil and this.modes[mode] ~= SELF
    if taken_over then say(WARNING, "you have control, unprotected") end
    held, overrun, ordered_mps, scanned, slowed_mps = nil, nil, nil, 0, nil
    drift_north_m, drift_east_m = 0, 0
  end
  last_mode, was_armed, taken_over = mode, armed, taken_over and out and armed

  if not armed then
    held = nil
  elseif held then
    resume_when_free(mode)
  else
    guard(mode)
  end
  if asker then answer(vehicle:get_mode()) end
  return update, PERIOD_MS
end

return update, PERIOD_MS
