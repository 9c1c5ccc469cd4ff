# Types its argument and a tab into an interactive zsh, and prints the line that comes of it.
zmodload zsh/zpty
zpty shell zsh -f -i
zpty -w shell 'autoload -U compinit; compinit -D; show() { print "\nLINE $BUFFER END" }; zle -N show; bindkey ^T show; print RE""ADY'
zpty -r shell seen '*READY*'
zpty -w -n shell "$1"$'\t\C-t'
zpty -r shell seen '*LINE * END*'
print -r -- "${${seen##*LINE }%% END*}"
zpty -d shell
