#compdef cudaguard
# Completion of cudaguard for zsh: source <(cudaguard completion zsh)

_cudaguard() {
    local -a answer whole open
    local entry
    answer=("${(@f)$(${~${(Q)words[1]}} __complete -- "${(@Q)words[2,CURRENT-1]}" "$PREFIX" 2>/dev/null)}")
    case $answer[1] in
    words)
        for entry in "${(@)answer[2,-1]}"; do
            entry=${${entry//\\/\\\\}//:/\\:}
            if [[ $entry == *:$'\t'* ]]; then
                open+=("${entry%%$'\t'*}")
            else
                whole+=("${${entry%$'\t'}/$'\t'/:}")
            fi
        done
        _describe -V cudaguard whole -- open -S ''
        ;;
    command*)
        shift $((${answer[1]#command } + 1)) words
        ((CURRENT -= ${answer[1]#command } + 1))
        _normal
        ;;
    *)
        compset -P '--[^=]#='
        _files
        ;;
    esac
}

if [[ $funcstack[1] == _cudaguard ]]; then
    _cudaguard "$@"
else
    compdef _cudaguard cudaguard
fi
