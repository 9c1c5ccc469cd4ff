-- A site's submit rules. Put this file beside slurm.conf, and set JobSubmitPlugins=lua.
-- It expects a partition named gpu. A changed file takes effect with the next job.

local DEFAULT_MINUTES, MOST_INTERACTIVE_MINUTES = 60, 240

local function wants_gpus(job)
  local asked = (job.tres_per_node or "") .. (job.tres_per_job or "") .. (job.tres_per_task or "")
    .. (job.tres_per_socket or "")
  return asked:find("gpu") ~= nil
end

function slurm_job_submit(job_desc, part_list, submit_uid)
  if wants_gpus(job_desc) then
    job_desc.partition = job_desc.partition or "gpu"
  elseif ("," .. (job_desc.partition or "") .. ","):find(",gpu,") then
    slurm.log_user("The gpu partition is for jobs with GPUs: add --gpus=1.")
    return slurm.ESLURM_INVALID_GRES
  end

  if job_desc.time_limit == slurm.NO_VAL then
    job_desc.time_limit = DEFAULT_MINUTES
    slurm.log_user("No --time was given, so the job has %d minutes.", DEFAULT_MINUTES)
  end

  -- srun and salloc send no script.
  if job_desc.script == nil and job_desc.time_limit > MOST_INTERACTIVE_MINUTES then
    slurm.log_user("Interactive jobs may last %d minutes: use sbatch.", MOST_INTERACTIVE_MINUTES)
    return slurm.ESLURM_INVALID_TIME_LIMIT
  end
  return slurm.SUCCESS
end

-- For `scontrol update`. job_desc holds only what is being changed, and job_rec the job as it is.
function slurm_job_modify(job_desc, job_rec, part_list, modify_uid)
  if modify_uid ~= 0 and job_desc.partition ~= nil and job_desc.partition ~= job_rec.partition then
    slurm.log_user("To change the partition, submit the job again.")
    return slurm.ESLURM_ACCESS_DENIED
  end
  return slurm.SUCCESS
end
