# scontrol show job gives a waiting job's least and most nodes, and its mail events in a fixed order.
for options in '' '-n 4' '-n 20' '-n 6 --ntasks-per-node=2' '-N 2-3'; do
  echo "$options: $(field $(sbatch -H --parsable $options --wrap true) NumNodes)"
done
sbatch -Q -H --mail-type=TIME_LIMIT,ALL,SOMETIMES,ARRAY_TASKS --kill-on-invalid-dep=yes --wrap true
field 6 MailType KillOnInvalidDependent
scontrol update JobId=6 NodeList=dgx03
field 6 ReqNodeList
