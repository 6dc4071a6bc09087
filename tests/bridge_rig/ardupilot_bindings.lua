-- Stand-ins for ArduPilot's Lua bindings, on a vehicle that heads north.
-- Each line of input sets `state` and may add to `inbox`. The script is then updated once, and each thing
-- that it did is printed on a line, with an empty line after the last.

state, inbox = {}, {}
local function get(name) return function() return state[name] end end
local function nothing() end
local function yes() return true end

FWVersion = { type = get("vehicle") }
millis = function() return { toint = get("now_ms") } end
param = { add_table = yes, set = yes, get = function(_, name) return parameters[name] end }
function param:add_param(_, _, name, default)
  parameters["KSW_" .. name] = parameters["KSW_" .. name] or default
  return true
end
Parameter = function(name) return { get = function() return parameters[name] end } end
Vector3f = nothing
arming = { is_armed = get("armed") }
proximity = { get_status = get("proximity") }
mission = { get_current_nav_index = function() return 1 end, get_item = nothing, get_current_nav_id = nothing }
ahrs = { get_yaw = function() return 0 end, get_location = nothing }
function ahrs:get_accel() return { x = ahrs.get_yaw, y = ahrs.get_yaw } end
function ahrs:get_velocity_NED() return { x = get("speed_mps"), y = function() return 0 end } end
rc = { get_aux_cached = get("switch") }
function rc:get_channel(number) -- roll, pitch and throttle
  return { norm_input_dz = function() return ({ 0, -state.stick, state.stick })[number] end }
end
gcs = {}
function gcs:send_text(_, text)
  assert(#text <= 50, text)
  print("text " .. text)
end
mavlink = { init = nothing, register_rx_msgid = nothing }
function mavlink:receive_chan() return table.remove(inbox, 1), 0 end
function mavlink:send_chan(_, _, payload) print("tunnel " .. table.concat({ payload:byte(1, 8) }, " ")) end
vehicle = {
  get_mode = get("mode"), get_wp_distance_m = get("target_m"), get_wp_bearing_deg = function() return 0 end,
  get_likely_flying = yes, is_taking_off = nothing, is_landing = nothing,
  get_target_location = nothing, set_target_velaccel_NED = yes,
}
function vehicle:set_mode(mode)
  state.mode = mode
  print("mode " .. mode)
  return true
end
function vehicle:set_desired_speed(speed_mps)
  print("speed " .. speed_mps)
  return true
end

local update
for line in io.lines() do
  assert(load(line))()
  update = update and update() or dofile(arg[1])
  print()
  io.flush()
end
