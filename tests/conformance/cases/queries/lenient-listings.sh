# An unknown field or user is reported without stopping a listing, and a filter that nothing meets lists nothing.
as user1 sbatch -Q -H -J held --gres=gpu:2 --wrap true
while read -r command; do
  eval "$command" >out 2>err
  echo "$command: status $?, $([[ -s err ]] && echo complains || echo silent) [$(paste -sd/ out)]"
done <<'END'
squeue -o '%i %-10j|%T'
squeue -O 'JobID:|,Colour:|,Name:'
squeue -O 'gres:|,tres:|,StdOut:|,StdErr:'
sinfo -p dev -o '%P %Q'
squeue -o %i -u nobody-here
squeue -o %i -u nobody-here,user1
squeue -o %i -u ''
squeue -o %i -j ''
squeue -o %i -R maintenance
sinfo -T
scontrol show reservations
scontrol show reservation maintenance
scontrol show licenses
END
