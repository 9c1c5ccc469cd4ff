-- The part of the `slurm` table that needs nothing from the controller.

local MOST_MESSAGES, MOST_BYTES = 50, 2000
local for_user, for_log, errors = {}, {}, {}

local function keep(list, ...)
  if #list < MOST_MESSAGES then
    list[#list + 1] = string.format(...):sub(1, MOST_BYTES)
  end
end

function slurm.log_user(...) keep(for_user, ...) end
function slurm.log_info(...) keep(for_log, ...) end
function slurm.log_error(...) keep(errors, ...) end
function slurm.user_msg(text) keep(for_user, "%s", text) end
function slurm.error(text) keep(errors, "%s", text) end
function slurm.log(level, text)
  if level == 0 then keep(for_log, "%s", text) end
end
for _, level in ipairs({ "verbose", "debug", "debug2", "debug3", "debug4" }) do
  slurm["log_" .. level] = function() end
end

function slurm.take_messages()
  local user, log, failed = for_user, for_log, errors
  for_user, for_log, errors = {}, {}, {}
  return user, log, failed
end

slurm.SUCCESS, slurm.FAILURE = 0, slurm.ERROR
slurm.INFINITE64, slurm.MEM_PER_CPU = slurm.NO_VAL64, slurm.NO_VAL64 / 2
slurm.JOB_SHARED_NONE, slurm.JOB_SHARED_OK, slurm.JOB_SHARED_USER = 0, 1, 2
-- Scripts written for Lua 5.1 use it.
unpack = table.unpack
