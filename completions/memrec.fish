# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_memrec_global_optspecs
    string join \n h/help V/version
end

function __fish_memrec_needs_command
    # Figure out if the current invocation already has a command.
    set -l cmd (commandline -opc)
    set -e cmd[1]
    argparse -s (__fish_memrec_global_optspecs) -- $cmd 2>/dev/null
    or return
    if set -q argv[1]
        # Also print the command, so this can be used to figure out what it is.
        echo $argv[1]
        return 1
    end
    return 0
end

function __fish_memrec_using_subcommand
    set -l cmd (__fish_memrec_needs_command)
    test -z "$cmd"
    and return 1
    contains -- $cmd[1] $argv
end

complete -c memrec -n "__fish_memrec_needs_command" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_needs_command" -s V -l version -d 'Print version'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "record" -d 'Record a command and all its descendants, or a running process'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "scan" -d 'Find the leaks and holders of a running process, or of a core file'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "ctl" -d 'Steer a running recording'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "report" -d 'Show where the memory is, as a table'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "flame" -d 'Draw a flame graph, as SVG on stdout'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "leaks" -d 'List what was never freed, and whether it is lost or still reachable'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "holders" -d 'Show who keeps the memory alive, as a tree of variables and fields'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "resident" -d 'Explain why a process is larger than its heap'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "diff" -d 'Show what grew and what shrank between two recordings'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "timeline" -d 'Chart the heap over time, stacked by its largest sites'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "html" -d 'Write one page to explore in a browser, or to send'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "top" -d 'Watch a running recording, and steer it'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "export" -d 'Write a profile for pprof, or for a profile store'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "serve" -d 'Let Parca, Grafana Alloy or `go tool pprof` scrape a running recording'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "script" -d 'Print the raw events, one a line'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "archive" -d 'Make a recording self-contained, so that it reports the same on another machine'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "header" -d 'Print memrec.h, for steering a recording from C or C++'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "man" -d 'Print a manual page'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "completions" -d 'Print a shell\'s completions'
complete -c memrec -n "__fish_memrec_needs_command" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
complete -c memrec -n "__fish_memrec_using_subcommand record" -s p -l pid -d 'Enter this running process instead, or several as in 12,34; Ctrl-C leaves them again' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -s o -l output -d 'Where to write; the previous file is kept as FILE.old. %p is the pid, %h the host, %q{VAR} a variable' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand record" -l sample -d 'auto (the default) is exact while that is cheap and samples when it is not; exact takes every allocation; a size such as 512k takes one sample per that many bytes, on average' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l seed -d 'Make --sample SIZE repeatable, given the same order of threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l scan -d 'Also scan whenever a heap is at a new height, as a process nears the memory limit of its cgroup, its ulimit or the machine, or at an interval such as 10s; it may be given more than once' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -s D -l delay -d 'Start sampling after this many milliseconds; -1 waits for `start`' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l duration -d 'Finish the recording after this long; the program runs on' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l control -d 'Take the commands of `memrec ctl` from a pipe, and answer on another, as perf does' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l switch-output -d 'Rotate to FILE.TIMESTAMP on SIGUSR2, at a size such as 100M, or at an interval such as 10m' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l switch-max-files -d 'Keep only the newest N rotated files' -r
complete -c memrec -n "__fish_memrec_using_subcommand record" -l tree -d 'Enter their descendants too, and follow those that come later'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l daemonize -d 'Let the command have the pid that was started, with its signals and its exit status, and record from the side'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l force -d 'Attach even if the process has a seccomp filter that memrec may not read, and that could kill it'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l leak-check -d 'Scan every process at its exit, and before SIGTERM is passed on or the recording is finished, whatever that costs; implies --sample exact unless that is given'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l no-inherit -d 'Leave the command\'s children alone'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l no-patch -d 'Patch no allocator\'s code, so that those that are linked into the program stay unseen'
complete -c memrec -n "__fish_memrec_using_subcommand record" -l no-wait -d 'End with the command, even if its descendants live on'
complete -c memrec -n "__fish_memrec_using_subcommand record" -s q -l quiet -d 'Print no summary'
complete -c memrec -n "__fish_memrec_using_subcommand record" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand scan" -s p -l pid -d 'Scan this running process instead, or several as in 12,34' -r
complete -c memrec -n "__fish_memrec_using_subcommand scan" -s o -l output -d 'Where to write; the previous file is kept as FILE.old. %p is the pid, %h the host, %q{VAR} a variable' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand scan" -l symfs -d 'Look for binaries and debug files under this folder first' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand scan" -l tree -d 'Scan their descendants too'
complete -c memrec -n "__fish_memrec_using_subcommand scan" -s q -l quiet -d 'Print no summary'
complete -c memrec -n "__fish_memrec_using_subcommand scan" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand ctl" -s p -l pid -d 'The recorder or a recorded process; not needed if you have only one recording running' -r
complete -c memrec -n "__fish_memrec_using_subcommand ctl" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand report" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand report" -l sort -d 'What to put the rows in order of' -r -f -a "metric\t'The metric\'s own figure'
calls\t'How many blocks the metric counts'
resident\t'Each process\'s most resident anonymous memory'"
complete -c memrec -n "__fish_memrec_using_subcommand report" -l fail-on -d 'Exit 1 if a total is over a limit, as in \'peak>200M\', and 2 if the recording cannot tell' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand report" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand report" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand report" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand report" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand report" -l sizes -d 'Show the sizes of each row\'s blocks: those allocated, freed and left'
complete -c memrec -n "__fish_memrec_using_subcommand report" -l json -d 'Print JSON, with every row unless --top is given'
complete -c memrec -n "__fish_memrec_using_subcommand report" -l accept-incomplete -d 'Decide each gate on what was seen, even if something that could have tripped it was not'
complete -c memrec -n "__fish_memrec_using_subcommand report" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand report" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand report" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand flame" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l diff -d 'Colour each frame by how it changed since the recording OLD, which is memrec.data.old if left out; NEW takes the place of -i' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l title -d 'The heading, in place of the recorded command' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l folded -d 'Print folded stacks instead, one a line'
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand flame" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand flame" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l suppressions -d 'Leave out known leaks, given as lines of leak:PATTERN as for LeakSanitizer' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l fail-on -d 'Exit 1 if the lost, reachable or unfreed bytes are over a limit, as in \'lost>0\', and 2 if the recording cannot tell' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l all -d 'Also list what is still reachable, and all that is unfreed'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l sizes -d 'Show the sizes of each row\'s blocks'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l json -d 'Print JSON, with every row unless --top is given'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l accept-incomplete -d 'Decide each gate on what was seen, even if something that could have tripped it was not'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand leaks" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand holders" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand holders" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l json -d 'Print JSON, with every row unless --top is given'
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand holders" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand holders" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand resident" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l at -d 'Take the last scan by this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l top -d 'Show at most N sites; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l json -d 'Print JSON, with every site unless --top is given'
complete -c memrec -n "__fish_memrec_using_subcommand resident" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand resident" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand diff" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l fail-on -d 'Exit 1 if a total grew by more than a limit, as in \'allocated>+1%\' or \'peak>+10M\', and 2 if the recordings cannot tell' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l json -d 'Print JSON, with every row unless --top is given'
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l accept-incomplete -d 'Decide each gate on what was seen, even if something that could have tripped it was not'
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand diff" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand diff" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l svg -d 'Print a picture instead'
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l json -d 'Print the points as JSON'
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand timeline" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand html" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand html" -s o -l output -d 'The file to write; - is stdout' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand html" -l diff -d 'Add what changed since the recording OLD, which is memrec.data.old if left out; NEW takes the place of -i' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand html" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand html" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand html" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand html" -l no-source -d 'Leave out the lines of source; names of functions and files stay'
complete -c memrec -n "__fish_memrec_using_subcommand html" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand html" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand top" -s i -l input -d 'The growing file to read' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand top" -s p -d 'Watch the recording of this recorder or recorded process instead' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l sort -d 'What to rank by at first' -r -f -a "live\t'Bytes live now'
rate\t'Bytes allocated a second'
calls\t'Allocations a second'"
complete -c memrec -n "__fish_memrec_using_subcommand top" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand top" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand top" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand top" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand top" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand top" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand export" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand export" -l format -d 'The format to write' -r -f -a "pprof\t'A gzipped profile.proto'"
complete -c memrec -n "__fish_memrec_using_subcommand export" -l values -d 'Which sample types to write; a store such as Parca wants the two kinds apart' -r -f -a "all\t'alloc_objects, alloc_space, inuse_objects and inuse_space'
inuse\t'Only what is live at one instant'
alloc\t'Only what was allocated over the recording\'s duration'"
complete -c memrec -n "__fish_memrec_using_subcommand export" -s o -l output -d 'The file to write; - is stdout' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand export" -s m -l metric -d 'What to rank by' -r -f -a "peak\t'Bytes live at the instant when the whole process tree\'s heap was largest'
allocated\t'Bytes ever allocated'
calls\t'The number of allocations'
live\t'Bytes live at the end, or at --at'
temporary\t'Bytes freed within 1 ms'
growth\t'Bytes live at the end of --time, less those live at its start'
trend\t'Bytes a minute of steady growth, without warm-up, sawtooth or shutdown'"
complete -c memrec -n "__fish_memrec_using_subcommand export" -l by -d 'What a row is' -r -f -a "site\t'The first line of your own code above the allocator'
function\t'That line\'s function'
file\t'That line\'s source file'
module\t'That line\'s executable or library'
stack\t'The call path'
type\t'What the block holds, from debug info'
thread\t'The thread that allocated'
process\t'The process, with its command line and its own peak'
size\t'The block\'s size, in powers of two'
lifetime\t'How long the block lived, in powers of ten'
holder\t'The variables and fields that keep the block alive, for flame'"
complete -c memrec -n "__fish_memrec_using_subcommand export" -l at -d 'Count what was live at this time or mark' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l top -d 'Show at most N rows; 0 shows all' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l percent-limit -d 'Leave out rows with less than P percent of the total' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand export" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand export" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand export" -l children -d 'Count each block in the rows of all its callers too'
complete -c memrec -n "__fish_memrec_using_subcommand export" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand export" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand serve" -s i -l input -d 'The growing file to read' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l listen -d 'The address and port to listen at; with port 0, any that is free' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand serve" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand serve" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand script" -s i -l input -d 'The recordings to read; several are merged' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand script" -l heap -d 'Which kind of memory; kinds never add up into one total' -r -f -a "malloc\t'malloc, operator new and their kin'
mmap\t'Anonymous memory that the program maps itself'
file\t'Files that the program maps itself'
pool\t'What the program reports with memrec_alloc'"
complete -c memrec -n "__fish_memrec_using_subcommand script" -l time -d 'Only allocations made from A up to B: times (1.5s) or marks; either may be empty' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l pid -d 'Only these processes' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l tid -d 'Only these threads' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l comm -d 'Only processes with these names, which may be globs such as \'parser-*\'' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l profile -d 'Only these profiles; they count from 1, and each start opens one' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l focus -d 'Only allocations under a frame whose function, file or module matches' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l ignore -d 'No allocations under such a frame' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l depth -d 'Group by the N innermost frames, counted after folding; 0 is the whole stack' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l fold -d 'Fold matching frames into their callers too, such as your own wrappers of malloc' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l unfold -d 'Count matching frames as your own code, such as those of a crate or a wrapper' -r
complete -c memrec -n "__fish_memrec_using_subcommand script" -l symfs -d 'Look for binaries and debug info under this root' -r -f -a "(__fish_complete_directories)"
complete -c memrec -n "__fish_memrec_using_subcommand script" -l json -d 'Print each event as a line of JSON'
complete -c memrec -n "__fish_memrec_using_subcommand script" -l raw -d 'Keep the frames of allocators, standard libraries and dependencies'
complete -c memrec -n "__fish_memrec_using_subcommand script" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand archive" -s i -l input -d 'The recording to read' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand archive" -s o -l output -d 'The archive to write' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand archive" -l symfs -d 'Another root under which to look for binaries and debug files' -r -F
complete -c memrec -n "__fish_memrec_using_subcommand archive" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand header" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand man" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand completions" -s h -l help -d 'Print help (see more with \'--help\')'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "record" -d 'Record a command and all its descendants, or a running process'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "scan" -d 'Find the leaks and holders of a running process, or of a core file'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "ctl" -d 'Steer a running recording'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "report" -d 'Show where the memory is, as a table'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "flame" -d 'Draw a flame graph, as SVG on stdout'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "leaks" -d 'List what was never freed, and whether it is lost or still reachable'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "holders" -d 'Show who keeps the memory alive, as a tree of variables and fields'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "resident" -d 'Explain why a process is larger than its heap'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "diff" -d 'Show what grew and what shrank between two recordings'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "timeline" -d 'Chart the heap over time, stacked by its largest sites'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "html" -d 'Write one page to explore in a browser, or to send'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "top" -d 'Watch a running recording, and steer it'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "export" -d 'Write a profile for pprof, or for a profile store'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "serve" -d 'Let Parca, Grafana Alloy or `go tool pprof` scrape a running recording'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "script" -d 'Print the raw events, one a line'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "archive" -d 'Make a recording self-contained, so that it reports the same on another machine'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "header" -d 'Print memrec.h, for steering a recording from C or C++'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "man" -d 'Print a manual page'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "completions" -d 'Print a shell\'s completions'
complete -c memrec -n "__fish_memrec_using_subcommand help; and not __fish_seen_subcommand_from record scan ctl report flame leaks holders resident diff timeline html top export serve script archive header man completions help" -f -a "help" -d 'Print this message or the help of the given subcommand(s)'
