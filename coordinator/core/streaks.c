// streaks.c: foreseeing that a run will be followed by another that updates the same shards, so that its hosts may
// leave the end of their exchanges to that one. A wrong guess costs only the time that those exchanges then take.
#include "coordinator/core/log.h"

enum { CONVINCING_STREAK = 2 };

static bool updates(const pd_shard_use *use) { return use->reads && use->writes; }

// Between two steps a script sends a batch, reads a loss and drops both. Anything else makes the hosts finish the step.
static bool interrupts(const pd_run_streak *streak, const pd_log_entry *entry) {
    if (entry->kind != PD_LOG_PUT && entry->kind != PD_LOG_GET && entry->kind != PD_LOG_FREE)
        return entry->kind != PD_LOG_MARK;
    for (size_t i = 0; i < entry->use_count; i++)
        if (entry->uses[i].shard->updated_at == streak->position)
            return true;
    return false;
}

void pd_streak_follow(pd_run_streak *streak, pd_log_entry *entry) {
    if (entry->kind != PD_LOG_RUN) {
        if (streak->position && entry->purpose == PD_FOR_CLIENT && interrupts(streak, entry))
            *streak = (pd_run_streak){0};
        return;
    }
    bool repeats = streak->position && streak->plan == entry->loaded->number;
    for (const pd_shard_use *use = entry->uses; use < entry->uses + entry->use_count; use++) {
        if (updates(use)) {
            repeats &= use->shard->updated_at == streak->position;
            use->shard->updated_at = entry->position;
        }
    }
    *streak = (pd_run_streak){entry->position, entry->loaded->number, repeats ? streak->length + 1 : 0};
    entry->is_continued =
        entry->has_later_parts || (entry->end_step ? entry->first_step + entry->step_count < entry->end_step
                                                   : streak->length >= CONVINCING_STREAK);
}
