// flags.c: the flags of client/job.h.
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sysexits.h>
#include <unistd.h>

#include "client/job.h"

enum {
    INPUTS = 0x1000,
    CARRY,
    OVERLAP_LOOKUPS,
    STATE_COPIES,
    TOPOLOGY,
    CACHE,
    HOSTS,
    HOST,
    HOSTFILE,
    LISTEN,
    KEYS,
    REPORT,
    TIMEOUT,
    RESTARTS,
    CONNECT,
    TRACE,
    PROFILE
};
enum { MAX_SECONDS = 500000 };

int64_t pd_flag_integer(struct argp_state *state, const char *flag, const char *text, int64_t least, int64_t most) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < least || value > most)
        argp_error(state, "error: %s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", flag, least, most,
                   text);
    return value;
}

int64_t pd_flag_seconds_as_ms(struct argp_state *state, const char *flag, const char *text) {
    char *end;
    double seconds = strtod(text, &end);
    if (end == text || *end || !(seconds >= 0 && seconds <= MAX_SECONDS))
        argp_error(state, "error: %s takes a number of seconds from 0 to %d, not '%s'", flag, MAX_SECONDS, text);
    return (int64_t)(seconds * 1000);
}

static error_t parse_flag(int key, char *value, struct argp_state *state) {
    pd_job_flags *flags = state->input;
    switch (key) {
    case INPUTS: flags->inputs = value; break;
    case OVERLAP_LOOKUPS: flags->overlaps_lookups = true; break;
    case CARRY: flags->carry_count = pd_flag_integer(state, "--carry", value, 0, INT32_MAX); break;
    case STATE_COPIES: flags->state_copies = pd_flag_integer(state, "--state-copies", value, 1, INT32_MAX); break;
    case TOPOLOGY: flags->topology = value; break;
    case CACHE: flags->cache_folder = value; break;
    case HOSTS: flags->host_count = pd_flag_integer(state, "--hosts", value, 1, PD_MAX_HOSTS); break;
    case HOST: flags->machines = value, flags->hostfile = NULL; break;
    case HOSTFILE: flags->hostfile = value, flags->machines = NULL; break;
    case LISTEN: flags->listen = value; break;
    case KEYS: flags->keys_folder = value; break;
    case TRACE: flags->trace = value; break;
    case PROFILE: flags->profiles = true; break;
    case CONNECT: flags->connect = value; break;
    case REPORT: flags->report = value; break;
    case RESTARTS: flags->restart_limit = pd_flag_integer(state, "--restarts", value, 0, INT32_MAX) ?: -1; break;
    case TIMEOUT: flags->timeout_ms = pd_flag_seconds_as_ms(state, "--timeout", value) ?: 1; break;
    default: return ARGP_ERR_UNKNOWN;
    }
    return 0;
}

// Outside a session there is nothing to save, and nothing that the end of the process does not clean up.
static void end_for_now(int number) {
    (void)number;
    static const char text[] = "error: stopped by SIGTERM\n";
    (void)!write(STDERR_FILENO, text, sizeof text - 1);
    _exit(EX_TEMPFAIL);
}

static error_t parse_cluster_flag(int key, char *value, struct argp_state *state) {
    pd_job_flags *flags = state->input;
    if (key == ARGP_KEY_INIT) {
        state->child_inputs[0] = flags;
        flags->timeout_ms = PD_DEFAULT_TIMEOUT_MS;
        signal(SIGTERM, end_for_now);
    }
    if (key == ARGP_KEY_END) // By now argp has moved the words that are not flags to the end.
        flags->title = state->argv[state->argc - 1];
    return parse_flag(key, value, state);
}

const struct argp pd_program_argp = {
    (const struct argp_option[]){
        {"inputs", INPUTS, "FILE", 0, "A safetensors file whose argN is the program's Nth argument"},
        {"overlap-lookups", OVERLAP_LOOKUPS, NULL, 0,
         "Look up the next step's embedding rows during this one, which reads them one step stale"},
        {"carry", CARRY, "K", 0, "Results 0 to K-1 become the same arguments of the next step"},
        {"state-copies", STATE_COPIES, "N", 0,
         "Share replicated optimizer state out among the cores, and keep N copies; with 1, corruption is not found"},
        {"topology", TOPOLOGY, "TYPE", 0, "A slice type or shape, for a program that fixes no device assignment"},
        {0}},
    parse_flag};

const struct argp pd_cache_argp = {
    (const struct argp_option[]){{"cache", CACHE, "DIR", 0, "The compile cache (default: $XDG_CACHE_HOME/podium)"},
                                 {0}},
    parse_flag};

const struct argp pd_cluster_argp = {
    (const struct argp_option[]){
        {"hosts", HOSTS, "H", 0,
         "How many workers (default: one for each machine named, else for each of the program's tasks)"},
        {"host", HOST, "A,B,...", 0, "Start the workers on these machines; any past the first H are spares"},
        {"hostfile", HOSTFILE, "FILE", 0, "The same, from a file with a machine on each line"},
        {"connect", CONNECT, "ADDRESS[:PORT]", 0, "Run on the workers of this standing coordinator, in turn"},
        {"listen", LISTEN, "ADDRESS[:PORT]", 0, "Where other machines reach this one (default: its name, any port)"},
        {"keys", KEYS, "DIR", 0, "Where each machine keeps its keys (default: $XDG_CONFIG_HOME/podium)"},
        {"timeout", TIMEOUT, "SECONDS", 0, "A worker that is silent for this long is lost (default: 10)"},
        {"restarts", RESTARTS, "N", 0, "Give up after N restarts with no progress between them (default: 3)"},
        {"report", REPORT, "FILE", 0, "Write counters and times as JSON"},
        {"trace", TRACE, "FILE", 0, "Write a timeline of every host and core, for Perfetto"},
        {"profile", PROFILE, NULL, 0, "List the costliest kernels, with their source lines"},
        {0}},
    parse_cluster_flag, .children = (const struct argp_child[]){{&pd_backend_argp}, {0}}};
