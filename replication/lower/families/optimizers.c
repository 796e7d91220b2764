// The fused optimizer steps. Each is a formula whose first inputs are the variables, and whose results are their new
// values. The sparse form of a step applies the same formula to the rows that its indices name.
#include "replication/lower/checks.h"
#include "replication/lower/formula.h"
#include "replication/lower/tensors.h"

// Applies the formula, in f32 for 16-bit floats. Every input is a scalar or has the shape of the first.
static pd_values step(pd_site *s, pd_value *const *inputs, size_t count) {
    pd_dims dims = pd_value_dims(inputs[0]);
    pd_dtype dtype = pd_value_dtype(inputs[0]);
    pd_value **wide = PD_NEW(s->arena, pd_value *, count);
    for (size_t i = 0; i < count; i++) {
        if (i < s->op->result_count || pd_value_rank(inputs[i]) > 0)
            pd_require_dims(s, inputs[i], dims, "slots and gradient");
        PD_REQUIRE(s, pd_value_dtype(inputs[i]) == dtype, "needs operands of one type, but got %s and %s",
                   pd_dtype_name(dtype), pd_dtype_name(pd_value_dtype(inputs[i])));
        wide[i] = pd_widen(s, inputs[i]);
    }
    pd_values updated = pd_formula(s, s->rule->formula, wide, count);
    for (size_t i = 0; i < updated.count; i++)
        updated.items[i] = pd_hlo_convert(s->b, pd_hlo_broadcast(s->b, updated.items[i], dims), dtype);
    return updated;
}

static pd_value *dense(pd_site *s) {
    for (size_t i = 1; i < s->count; i++)
        s->in[i] = pd_as_static(s, &s->operands[i], pd_value_dims(s->in[0]));
    pd_values updated = step(s, s->in, s->count);
    for (size_t i = 0; i < updated.count; i++)
        s->results[i].value = updated.items[i];
    return NULL;
}

// Steps the rows of `variables` that `targets` names, each once. Negative targets are left out.
static pd_values step_rows(pd_site *s, pd_value *const *variables, pd_value *targets) {
    pd_values inputs = {0};
    for (size_t i = 0; i < s->count; i++)
        if (i != (size_t)s->rule->variant)
            PD_PUSH(s->arena, inputs,
                    i < s->op->result_count ? pd_gather_axis(s, variables[i], targets, 0, 0)
                                            : pd_zero_padding(s, &s->operands[i]));
    pd_values rows = step(s, inputs.items, inputs.count);
    for (size_t i = 0; i < rows.count; i++)
        rows.items[i] = pd_scatter_axis(s, PD_OP_OTHER, variables[i], targets, rows.items[i], 0);
    return rows;
}

// The variant is the position of the indices, which follow the gradient. A row that is named again is stepped again,
// in a later round, as TensorFlow's kernels do. Its optimizers merge such rows first, and then one round is enough.
static pd_value *sparse(pd_site *s) {
    size_t at = (size_t)s->rule->variant, count = s->op->result_count;
    pd_lowered *indices = &s->operands[at];
    pd_ranked(s, at, 1, "indices");
    pd_integers(s, at, "indices");
    pd_ranked(s, at - 1, pd_ranked_at_least(s, 0, 1, "variable").count, "gradient");
    pd_match_axes(s, indices, 0, &s->operands[at - 1], 0);
    pd_check_host_indices(s, indices, &s->operands[0], 0, 1);
    pd_values state = {0};
    for (size_t i = 0; i < count; i++) {
        pd_require_dims(s, s->in[i], pd_value_dims(s->in[0]), "slots");
        PD_PUSH(s->arena, state, s->in[i]);
    }
    pd_lowered rounds = pd_with_sizes(pd_occurrences_in(s, indices).repeats, indices);
    pd_value *last = pd_reduce(s, PD_OP_HLO_MAXIMUM, &rounds, PD_DIMS(0)).value;
    pd_value *targets = pd_hlo_convert(s->b, pd_dropping_padding(s, indices), PD_I64);
    PD_PUSH(s->arena, state, pd_zero(s, last));

    pd_op *loop = pd_hlo_begin(s->b, PD_OP_HLO_WHILE, state.items, state.count);
    pd_value **now = pd_enter_loop(s, loop, 0);
    pd_hlo_return(s->b, PD_VALUES(pd_hlo_compare(s->b, PD_LE, now[count], last)));
    now = pd_enter_loop(s, loop, 1);
    state =
        step_rows(s, now, PD_FORMULA(s, "i, own, round -> own == round ? i : -1", targets, rounds.value, now[count]));
    PD_PUSH(s->arena, state, PD_FORMULA(s, "round -> round + 1", now[count]));
    pd_value *const *results = pd_end_loop(s, loop, state);
    for (size_t i = 0; i < count; i++)
        s->results[i].value = results[i];
    return NULL;
}

#define ADADELTA                                                                                                       \
    "var, accum, updates, lr, rho, epsilon, g -> accum = accum * rho + g * g * (1 - rho);"                             \
    "u = sqrt(updates + epsilon) * rsqrt(accum + epsilon) * g; var - u * lr, accum, updates * rho + u * u * (1 - rho)"
#define ADAGRAD                                                                                                        \
    "var, accum, lr, g, update_slots = 1 -> accum = update_slots ? accum + g * g : accum;"                             \
    "var - lr * g * rsqrt(accum), accum"
#define ADAGRAD_V2                                                                                                     \
    "var, accum, lr, epsilon, g, update_slots = 1 -> accum = update_slots ? accum + g * g : accum;"                    \
    "var - lr * g / (sqrt(accum) + epsilon), accum"
#define ADAGRAD_DA                                                                                                     \
    "var, sum, squares, g, lr, l1, l2, t -> sum += g; squares += g * g;"                                               \
    "-lr * (l1 > 0 ? sign(sum) * max(abs(sum) - l1 * t, 0) : sum) / (l2 * t * lr + sqrt(squares)), sum, squares"
#define ADAM_MOMENTS                                                                                                   \
    "alpha = lr * sqrt(1 - power2) / (1 - power1); m += (g - m) * (1 - beta1); v += (g * g - v) * (1 - beta2);"
#define ADAM                                                                                                           \
    "var, m, v, power1, power2, lr, beta1, beta2, epsilon, g, use_nesterov = 0 ->" ADAM_MOMENTS                        \
    "var - (use_nesterov ? g * (1 - beta1) + beta1 * m : m) * alpha / (sqrt(v) + epsilon), m, v"
#define AMSGRAD                                                                                                        \
    "var, m, v, top, power1, power2, lr, beta1, beta2, epsilon, g ->" ADAM_MOMENTS                                     \
    "top = max(top, v); var - m * alpha / (sqrt(top) + epsilon), m, v, top"
#define ADAMAX                                                                                                         \
    "var, m, v, power1, lr, beta1, beta2, epsilon, g -> m += (g - m) * (1 - beta1); v = max(beta2 * v, abs(g));"       \
    "var - lr / (1 - power1) * (m / (v + epsilon)), m, v"
#define ADD_SIGN                                                                                                       \
    "var, m, lr, alpha, decay, beta, g -> m = m * beta + g * (1 - beta);"                                              \
    "var - lr * (alpha + decay * sign(g) * sign(m)) * g, m"
#define POWER_SIGN                                                                                                     \
    "var, m, lr, log_base, decay, beta, g -> m = m * beta + g * (1 - beta);"                                           \
    "var - lr * exp(log_base * decay * sign(g) * sign(m)) * g, m"
#define FTRL_STEP                                                                                                      \
    "total = accum + g * g; root = pow(total, -power); change = (root - pow(accum, -power)) * var;"                    \
    "linear += multiply_linear_by_lr ? shrunk * lr - change : shrunk - change / lr;"                                   \
    "limit = multiply_linear_by_lr ? l1 * lr : l1;"                                                                    \
    "curvature = multiply_linear_by_lr ? root + 2 * l2 * lr : root / lr + 2 * l2;"                                     \
    "abs(linear) > limit ? (limit * sign(linear) - linear) / curvature : 0, total, linear"
#define FTRL "var, accum, linear, g, lr, l1, l2, power, multiply_linear_by_lr = 0 -> shrunk = g;" FTRL_STEP
#define FTRL_V2                                                                                                        \
    "var, accum, linear, g, lr, l1, l2, shrinkage, power, multiply_linear_by_lr = 0 ->"                                \
    "shrunk = g + 2 * shrinkage * var;" FTRL_STEP
#define MOMENTUM                                                                                                       \
    "var, accum, lr, g, momentum, use_nesterov = 0 -> accum = accum * momentum + g;"                                   \
    "var - (use_nesterov ? g * lr + accum * momentum * lr : accum * lr), accum"
#define KERAS_MOMENTUM                                                                                                 \
    "var, accum, lr, g, momentum, use_nesterov = 0 -> accum = accum * momentum - g * lr;"                              \
    "var + (use_nesterov ? accum * momentum - g * lr : accum), accum"
#define SHRINK "var -= g * lr; (l1 > 0 ? sign(var) * max(abs(var) - lr * l1, 0) : var) / (1 + l2 * lr)"
#define PROXIMAL_ADAGRAD "var, accum, lr, l1, l2, g -> accum += g * g; lr = lr * rsqrt(accum);" SHRINK ", accum"
#define PROXIMAL_DESCENT "var, lr, l1, l2, g ->" SHRINK
#define RMS_PROP                                                                                                       \
    "var, ms, mom, lr, rho, momentum, epsilon, g -> ms += (g * g - ms) * (1 - rho);"                                   \
    "mom = mom * momentum + g * lr * rsqrt(ms + epsilon); var - mom, ms, mom"
#define CENTERED_RMS_PROP                                                                                              \
    "var, mg, ms, mom, lr, rho, momentum, epsilon, g -> ms += (g * g - ms) * (1 - rho); mg += (g - mg) * (1 - rho);"   \
    "mom = mom * momentum + g * lr * rsqrt(ms - mg * mg + epsilon); var - mom, mg, ms, mom"

// Dual averaging takes the number of the step, as an integer, in its last operand.
static pd_value *with_step_number(pd_site *s) {
    s->in[s->count - 1] = s->operands[s->count - 1].value =
        pd_hlo_convert(s->b, s->in[s->count - 1], pd_value_dtype(s->in[0]));
    return s->rule->variant ? sparse(s) : dense(s);
}

#define DENSE(name, operands, variables, text)                                                                         \
    { "ResourceApply" name, operands, dense, PD_SIZES_OWN, .results = variables, .formula = text }
#define BOTH(name, operands, variables, indices, text)                                                                 \
    DENSE(name, operands, variables, text), {                                                                          \
        "ResourceSparseApply" name, operands + 1, sparse, PD_SIZES_OWN, .results = variables, .variant = indices,      \
                                                                        .formula = text                                \
    }

static const pd_rule rules[] = {
    DENSE("GradientDescent", 3, 1, "var, lr, g -> var - lr * g"),
    DENSE("Adam", 10, 3, ADAM),
    DENSE("AdamWithAmsgrad", 11, 4, AMSGRAD),
    DENSE("AdaMax", 9, 3, ADAMAX),
    DENSE("AddSign", 7, 2, ADD_SIGN),
    DENSE("PowerSign", 7, 2, POWER_SIGN),
    BOTH("Adadelta", 7, 3, 7, ADADELTA),
    BOTH("Adagrad", 4, 2, 4, ADAGRAD),
    BOTH("AdagradV2", 5, 2, 5, ADAGRAD_V2),
    BOTH("CenteredRMSProp", 9, 4, 9, CENTERED_RMS_PROP),
    BOTH("Ftrl", 8, 3, 4, FTRL),
    BOTH("FtrlV2", 9, 3, 4, FTRL_V2),
    BOTH("KerasMomentum", 5, 2, 4, KERAS_MOMENTUM),
    BOTH("Momentum", 5, 2, 4, MOMENTUM),
    BOTH("ProximalAdagrad", 6, 2, 6, PROXIMAL_ADAGRAD),
    BOTH("ProximalGradientDescent", 5, 1, 5, PROXIMAL_DESCENT),
    BOTH("RMSProp", 8, 3, 8, RMS_PROP),
    {"ResourceApplyAdagradDA", 8, with_step_number, PD_SIZES_OWN, .results = 3, .formula = ADAGRAD_DA},
    {"ResourceSparseApplyAdagradDA", 9, with_step_number, PD_SIZES_OWN, .results = 3, .variant = 4,
     .formula = ADAGRAD_DA},
};

PD_FAMILY(optimizers, "Optimizers", rules);
