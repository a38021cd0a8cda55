# shellcheck shell=bash
# Commands and flags come from --help, so they are those of the gpuslice that is installed.
_gpuslice() {
  local program=$1 current=$2 previous=$3 command=${COMP_WORDS[1]} choices='' i
  for ((i = 2; i < COMP_CWORD; i++)); do
    [[ ${COMP_WORDS[i]} == -- ]] || continue
    ((i + 1 < COMP_CWORD)) || mapfile -t COMPREPLY < <(compgen -c -- "$current")
    return
  done

  if ((COMP_CWORD == 1)) && [[ $current != -* ]]; then
    choices=$("$program" --help | awk 'listed && /^  [a-z]/ {print $1} /^Subcommands/ {listed = 1}')
  elif [[ $current == -* ]]; then
    choices=$("$program" "${COMP_WORDS[@]:1:COMP_CWORD > 1}" --help 2>/dev/null |
      awk '/^  -/ {gsub(",", " ", $1); print $1}')
  else
    case $previous in
      --priority) choices='high normal low' ;;
      --api) choices='cuda opencl hsa vulkan' ;;
      --device) choices=$("$program" devices 2>/dev/null | awk 'NR > 1 {print $1, $2}') ;;
      --remove | env | exec | ps | set | stop | suspend | resume) choices=$("$program" ps 2>/dev/null | awk '!NF {exit} NR > 1 {print $1}') ;;
      "$command") [[ $command != bench ]] || choices=queues ;;
    esac
  fi
  # Names are other users' text, and compgen would expand them.
  mapfile -t COMPREPLY < <(compgen -W "${choices//[^[:alnum:][:space:]._-]/}" -- "$current")
}
complete -o default -F _gpuslice gpuslice
