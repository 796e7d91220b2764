// rule.h: what a lowering rule is, and how it reads its op. Each file families/NAME.c ends with a table of rules and
// PD_FAMILY(NAME, "Title", table); nothing else needs to list it.
//
// A rule reads as if nothing could go wrong: a failed check here leaves it at once, by longjmp, and a mistake in the
// builders of hlo.h is noticed at the next check. So a rule owns nothing but memory in `arena`.
#pragma once

#include <setjmp.h>

#include "ir/hlo.h"
#include "replication/lower/lower.h"

typedef struct pd_site pd_site;

// How a rule treats operands that have run-time sizes, and so padding that may hold anything.
typedef enum {
    PD_SIZES_REFUSED,
    PD_SIZES_MAP,   // Operands broadcast against each other, and every result has their sizes.
    PD_SIZES_BATCH, // The operands in `batched` may have one on their first axis, which the first result keeps.

    PD_SIZES_OWN, // The rule deals with them, using sizes.h.
} pd_size_policy;

#define PD_AT_LEAST(count) (-1 - (count))
enum { PD_ANY_RESULTS = -1 };

typedef struct {
    const char *name; // Without "tf.".
    int operands;     // A count, or PD_AT_LEAST(count).
    // Returns the value of the first result, or null if it has filled in `results` itself.
    pd_value *(*lower)(pd_site *s);
    pd_size_policy sizes;
    unsigned batched; // A bit for each operand.
    int results;      // A count, where 0 stands for 1, or  PD_ANY_RESULTS.
    bool takes_lists;
    bool is_random; // It draws from the random counter, which a loop around it must then vary.
    // These three are for `lower` alone, so that one function can serve several rows.
    pd_opcode code;
    int variant;
    const char *formula;
} pd_rule;

typedef struct {
    const char *title;
    const pd_rule *rules;
    size_t count;
} pd_rule_family;

#define PD_FAMILY(name, title, table) const pd_rule_family pd_family_##name = {title, table, PD_COUNT_OF(table)}

const pd_rule_family *pd_rule_family_at(size_t index); // Null past the last.
const pd_rule *pd_rule_for(const pd_op *op);           // Null if there is none.

// One op being lowered.
struct pd_site {
    pd_lowering *lowering;
    pd_arena *arena;
    pd_builder *b;
    const pd_op *op;
    const pd_rule *rule;
    size_t count;         // Of operands.
    pd_lowered *operands; // Copies, which the rule may change.
    pd_value **in;        // The value that each had when the rule began; null for a list.
    pd_lowered *results;
    pd_failure *failure;
    jmp_buf exit;
};

// These leave the rule. Their messages follow "'tf.Name' op ".
_Noreturn void pd_reject(pd_site *s, const char *format, ...) PD_PRINTF(2, 3); // The op is wrong.
_Noreturn void pd_refuse(pd_site *s, const char *format, ...) PD_PRINTF(2, 3); // It is valid, and unsupported.
#define PD_REQUIRE(s, condition, ...) ((condition) && !(s)->b->failure ? (void)0 : pd_reject((s), __VA_ARGS__))
// Leaves the rule if a builder has failed. Call it before relying on the rank of a value that was just built.
void pd_check(pd_site *s);

bool pd_is_on_host(const pd_site *s);

// Makes `result` the first result, sizes and all, and returns its value.
pd_value *pd_give(pd_site *s, pd_lowered result);
pd_dtype pd_result_dtype(pd_site *s, size_t result);
// These return the operand's sizes or bounds, and reject any other rank. `what` names the operand for the user.
pd_dims pd_ranked(pd_site *s, size_t operand, int rank, const char *what);
pd_dims pd_ranked_at_least(pd_site *s, size_t operand, int rank, const char *what);
void pd_require_dims(pd_site *s, const pd_value *value, pd_dims dims, const char *what);
pd_value *pd_scalar(pd_site *s, size_t operand, const char *what);   // From any tensor of one element.
pd_value *pd_integers(pd_site *s, size_t operand, const char *what); // Rejects other element types.
int pd_axis(pd_site *s, int64_t axis, int rank);                     // A negative axis counts from the end.

// Integer operands that must be known at compile time, flattened. All but the first reject values beyond 32 bits.
pd_ints pd_known_ints(pd_site *s, size_t operand, const char *what);
pd_dims pd_known_dims(pd_site *s, size_t operand, const char *what);
int64_t pd_known_int(pd_site *s, size_t operand, const char *what);
int pd_known_axis(pd_site *s, size_t operand, int rank);
pd_dims pd_known_axes(pd_site *s, size_t operand, int rank); // Ascending, each once.
bool pd_is_known(pd_site *s, pd_value *value);

// Attributes. One that is absent gives the fallback, and one of the wrong kind is rejected.
int64_t pd_setting_int(pd_site *s, const char *name, int64_t fallback); // Bools too.
double pd_setting_float(pd_site *s, const char *name, double fallback);
pd_dims pd_setting_dims(pd_site *s, const char *name, pd_dims fallback);
// The position of a string attribute among `choices`, which are separated by spaces. The first is the default.
int pd_setting_choice(pd_site *s, const char *name, const char *choices);
