# salloc's command learns of the job and of the options that steps inherit.
show() { salloc -Q "$@" env | grep -E '^(SLURM|HYDRA)_' | grep -vE '^SLURM_(CONF|PREFIX|JOB_ACCOUNT|JOB_QOS)' | sort | xargs; }
show
show -w 'dgx[01-02]' --ntasks-per-node=2 -c2 -J named --mem=1G -m cyclic:block --mem-bind=local --gpus-per-node=2
HYDRA_BOOTSTRAP=ssh SALLOC_PARTITION=dev SALLOC_GPUS=2 show -w dgx04 --ntasks-per-gpu=2 -D /tmp
salloc -Q -D /tmp pwd
fails salloc -D /nowhere pwd
