# Completion of cudaguard for bash: source <(cudaguard completion bash)
# shellcheck shell=bash

_cudaguard() {
    local line=${COMP_LINE:0:COMP_POINT} words answer lead word
    # COMP_WORDS is also broken at = and :, which --at=step:3 must survive.
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=("")
    mapfile -t answer < <("${1/#\~/$HOME}" __complete -- "${words[@]:1}" 2>/dev/null)
    COMPREPLY=()
    case ${answer[0]-} in
    words)
        lead=${words[-1]%"$2"}
        for word in "${answer[@]:1}"; do
            word=${word%%$'\t'*}
            COMPREPLY+=("${word#"$lead"}")
        done
        [[ ${COMPREPLY[*]} != *: ]] || compopt -o nospace
        ;;
    "command $((${#words[@]} - 2))")
        mapfile -t COMPREPLY < <(compgen -c -- "$2")
        compopt -o filenames -o default
        ;;
    *) compopt -o default ;;
    esac
}

complete -F _cudaguard cudaguard
