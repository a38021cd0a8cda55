#compdef gpuslice
# Commands and flags come from --help, so they are those of the gpuslice that is installed.
local program=$words[1] dashes=${words[(i)--]}
local -a choices

if (( dashes < CURRENT )); then
  shift $dashes words
  (( CURRENT -= dashes ))
  _normal
  return
fi

if [[ $PREFIX == -* ]]; then
  choices=($($program ${words[2,CURRENT > 2 ? 2 : 1]} --help 2>/dev/null | awk '/^  -/ {gsub(",", " ", $1); print $1}'))
elif (( CURRENT == 2 )); then
  choices=($($program --help | awk 'listed && /^  [a-z]/ {print $1} /^Subcommands/ {listed = 1}'))
else
  case $words[CURRENT-1] in
    --priority) choices=(high normal low) ;;
    --api) choices=(cuda opencl hsa vulkan) ;;
    --device) choices=($($program devices 2>/dev/null | awk 'NR > 1 {print $1, $2}')) ;;
    --remove|env|exec|ps|set|stop|suspend|resume) choices=($($program ps 2>/dev/null | awk '!NF {exit} NR > 1 {print $1}')) ;;
    bench) choices=(queues) ;;
    *) _files; return ;;
  esac
fi
compadd -a choices
