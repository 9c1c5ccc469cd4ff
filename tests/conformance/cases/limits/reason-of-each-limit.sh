# Each limit has a reason of its own for each kind of TRES, which DenyOnLimit names when it refuses the job.
#conf AccountingStorageEnforce=safe,qos
#conf Licenses=nim:100
#conf AccountingStorageTRES=gres/gpu,license/nim
admin() { sacctmgr -i "$@" >/dev/null; }
settle() { sleep 1; }  # the controller may hear of a sacctmgr change a moment later
submit() { job=$(as "$1" sbatch --parsable -J "$2" "${@:3}" --wrap 'sleep 600'); }  # USER NAME OPTION...

limits=(MaxTRES={cpu=1,mem=1000,node=1,billing=1,license/nim=1} MaxTRESPerNode={gres/gpu=1,mem=1000}
  MaxTRESMins={cpu,mem,node}=10 GrpTRES={cpu,mem,node}=1 GrpTRESMins={cpu,mem,node}=10 GrpTRESRunMins={cpu,gres/gpu}=10 GrpWall=5)
for_qos=(MaxTRESPer{User,Account}={cpu,mem,node}=1 MaxTRESRunMinsPer{User,Account}=cpu=10 MinTRES={cpu=100,mem=1T,node=4})
admin add qos deny Flags=DenyOnLimit
admin add account research
admin add user user1 account=research
for i in "${!limits[@]}"; do admin add account "a$i" "${limits[i]}"; done
all=("${limits[@]}" "${for_qos[@]}")
for i in "${!all[@]}"; do admin add qos "q$i" "${all[i]}" Flags=DenyOnLimit; done
admin add user user1 account="$(seq -s, -f a%g 0 $((${#limits[@]} - 1)))"
admin modify user user1 set qos="deny,$(seq -s, -f q%g 0 $((${#all[@]} - 1)))"
settle
named() {
  as user1 sbatch -N2 -n2 --gpus-per-node=2 -L nim:2 --mem=2000 -t 10 "$@" --wrap true 2>&1 | grep -oP 'error: \K(QOS|Assoc|Max)\w+'
}
for i in "${!all[@]}"; do echo "${all[i]}" $(named -A research -q "q$i") $([[ ${limits[i]} ]] && named -A "a$i" -q deny); done
