# shellcheck shell=bash
# Bash completion for picket. Commands and flags come from its --help.

_picket_offer() {
	mapfile -t COMPREPLY < <(compgen -W "$1" -- "$cur")
}

# The flags that a command's page of the help lists, or else those for every command.
_picket_flags() {
	{
		"${words[0]}" --help
		[ "$1" != up ] || "${words[0]}" "do" --help
		# One page has a list of flags for each of several commands.
		[ -z "$1" ] || "${words[0]}" "$1" --help | sed -E "/^Flags of (up|exec|down)/,/^\$/{ /^Flags of $1/,/^\$/!d; }"
	} | sed -nE "s/^  (-., )?(--[a-z0-9-]+).*/\2/p; /^  $1 .*\[/p" | grep -oE -- '--[a-z0-9-]+'
}

# The stored images, or a file after a prefix such as oci:.
_picket_images() {
	if [[ $cur =~ ^(oci|oci-archive|docker-archive):(.*) ]]; then
		cur=${BASH_REMATCH[2]} _filedir
		return
	fi
	mapfile -t COMPREPLY < <("${words[0]}" image ls --quiet 2>/dev/null |
		cur=$cur awk 'index($0, ENVIRON["cur"]) == 1')
	__ltrim_colon_completions "$cur"
}

_picket_takes_value() {
	{
		"${words[0]}" --help
		"${words[0]}" "${command:-create}" --help
		[ "$command" != up ] || "${words[0]}" "do" --help
		[ "$command" != exec ] || "${words[0]}" create --help
	} | grep -qE -- "(^  |, |\[)$1(, --[a-z-]+)? \[?[A-Z]"
}

_picket() {
	# shellcheck disable=SC2034 # _init_completion sets them all
	local cur prev words cword split command='' operands=0 i
	_init_completion -s -n : || return
	for ((i = 1; i < cword; i++)); do
		if [[ ${words[i]} == -* && ${words[i]} != -- ]]; then
			_picket_takes_value "${words[i]}" && ((i++))
		elif [ -z "$command" ]; then
			command=${words[i]}
		elif [[ $command == "do" || ($command =~ ^(exec|up)$ && $operands -gt 0) ]]; then
			[ "${words[i]}" = -- ] && ((i++))
			_command_offset "$i"
			return
		else
			((++operands))
		fi
	done

	if [ "$prev" = --platform ]; then
		_picket_offer 'systrap ptrace'
	elif [ "$prev" = --fast-path ]; then
		_picket_offer 'on off'
	elif [ "$prev" = --image ]; then
		_picket_images
	elif [[ $prev == -* ]] && _picket_takes_value "$prev"; then
		_filedir
	elif [[ $cur == -* ]]; then
		_picket_offer "$(_picket_flags "$command")"
	elif [ -z "$command" ]; then
		_picket_offer "$({ "${words[0]}" --help && "${words[0]}" create --help; } |
			sed -nE 's/^  ([a-z]+)( .*|$)/\1/p' | sort -u)"
	elif [[ $command == "do" || ($command =~ ^(exec|up)$ && $operands -gt 0) ]]; then
		_command_offset "$cword"
	elif [[ $command == image && $operands == 0 ]]; then
		_picket_offer 'ls pull rm'
	elif [ "$command" = image ]; then
		_picket_images
	elif [ "$command" = install ]; then
		_picket_offer 'containerd docker podman kubernetes'
	else
		_picket_offer "$("${words[0]}" list --quiet 2>/dev/null)"
	fi
}
complete -F _picket picket
