# Completion of cudaguard for fish: cudaguard completion fish | source

function __cudaguard_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l program (string replace -r '^~' $HOME -- $words[1])
    set -l answer ($program __complete -- $words[2..] "$typed" 2>/dev/null)
    switch "$answer[1]"
        case words
            string join \n -- $answer[2..]
        case 'command *'
            set -e words[1..(math (string replace 'command ' '' -- $answer[1]) + 1)]
            complete -C (string join ' ' -- (string escape -- $words) "$typed")
        case '*'
            # A command that fish does not know has its arguments completed as files.
            complete -C "__cudaguard_files $typed"
    end
end

complete -c cudaguard --no-files --keep-order -a '(__cudaguard_complete)'
