#include "worker/backends/native/rewrite/rewrite.h"

#include <string.h>

#include "ir/transforms/dead_code.h"
#include "ir/transforms/loop_invariants.h"

enum { LARGEST_MERGED_CONSTANT = 1024 };

const void *pd_value_splat(const pd_value *value) {
    const pd_attr *constant = pd_value_constant(value);
    return constant && constant->count == 1 ? constant->data : NULL;
}

int64_t pd_value_element_count(const pd_value *value) {
    int64_t count = 1;
    for (int axis = 0; axis < value->type->rank; axis++)
        if (__builtin_mul_overflow(count, value->type->dims[axis], &count))
            return 0; // Sizes are within the limit on bytes, unless a later one is 0.
    return count;
}

int64_t pd_value_bytes(const pd_value *value) {
    return pd_value_element_count(value) * (int64_t)pd_dtype_bytes(pd_value_dtype(value));
}

pd_value *pd_before_reshapes(pd_value *value) {
    while (value->op && value->op->code == PD_OP_HLO_RESHAPE)
        value = pd_op_operand(value->op, 0);
    return value;
}

bool pd_op_is_control_flow(const pd_op *op) {
    return op->code == PD_OP_HLO_WHILE || op->code == PD_OP_HLO_IF || op->code == PD_OP_HLO_CASE ||
           op->code == PD_OP_NATIVE_FOR_EACH;
}

pd_opcode pd_commutative_reducer(const pd_block *region) {
    pd_opcode code = pd_hlo_reducer(region);
    return pd_hlo_commutes(code) ? code : PD_OP_OTHER;
}

static bool is_splat_of(const pd_value *value, double number) {
    const void *splat = pd_value_splat(value);
    pd_dtype dtype = pd_value_dtype(value);
    return splat && !pd_dtype_is_complex(dtype) && pd_load_float(dtype, splat, 0) == number;
}

static pd_value *splat_like(pd_builder *b, const pd_value *like, const void *element) {
    return pd_hlo_constant(b, pd_attr_dense(b->module, like->type, element, 1));
}

static pd_op *made_by(const pd_value *value, pd_opcode code) {
    return value->op && value->op->code == code ? value->op : NULL;
}

// Whether the axes that are longer than 1 keep their order.
static bool keeps_order(pd_dims axes, pd_dims sizes) {
    int64_t last = -1;
    for (int k = 0; k < axes.count; k++) {
        if (sizes.at[k] == 1)
            continue;
        if (axes.at[k] < last)
            return false;
        last = axes.at[k];
    }
    return true;
}

static pd_value *fold_movement(pd_builder *b, const pd_op *op, pd_value *x) {
    const pd_value *result = op->results[0];
    if (pd_value_splat(x))
        return splat_like(b, result, pd_value_splat(x));
    bool keeps_count = pd_value_element_count(x) == pd_value_element_count(result);
    const pd_op *inner = made_by(x, op->code);
    pd_dims dims = pd_value_dims(result);
    switch (op->code) {
    case PD_OP_HLO_RESHAPE:
        return inner || x->type == result->type ? pd_hlo_reshape(b, inner ? pd_op_operand(inner, 0) : x, dims) : NULL;
    case PD_OP_HLO_TRANSPOSE: {
        pd_dims axes = pd_op_dims(op, "permutation");
        if (inner)
            return pd_hlo_transpose(b, pd_op_operand(inner, 0), pd_dims_select(pd_op_dims(inner, "permutation"), axes));
        return keeps_order(axes, dims) ? pd_hlo_reshape(b, x, dims) : NULL;
    }
    case PD_OP_HLO_BROADCAST_IN_DIM: {
        pd_dims axes = pd_op_dims(op, "broadcast_dimensions");
        if (keeps_count && keeps_order(axes, pd_value_dims(x)))
            return pd_hlo_reshape(b, x, dims);
        if (keeps_count && axes.count == dims.count) {
            pd_dims permutation = axes;
            for (int k = 0; k < axes.count; k++)
                permutation.at[axes.at[k]] = k;
            return pd_hlo_transpose(b, x, permutation);
        }
        if (!inner)
            return NULL;
        axes = pd_dims_select(axes, pd_op_dims(inner, "broadcast_dimensions"));
        return pd_hlo_broadcast_in_dim(b, pd_op_operand(inner, 0), dims, axes);
    }
    case PD_OP_HLO_REVERSE:
        if (inner && pd_dims_equal(pd_op_dims(inner, "dimensions"), pd_op_dims(op, "dimensions")))
            return pd_op_operand(inner, 0);
        return pd_dims_product(pd_dims_select(dims, pd_op_dims(op, "dimensions"))) == 1 ? x : NULL;
    default: return keeps_count ? x : NULL;
    }
}

static pd_value *fold_power(pd_builder *b, pd_value *x, pd_value *y) {
    if (is_splat_of(y, 1))
        return x;
    if (is_splat_of(y, 2))
        return pd_hlo_mul(b, x, x);
    bool is_precise = pd_value_dtype(x) != PD_F16 && pd_value_dtype(x) != PD_BF16;
    return is_precise && is_splat_of(y, 3) ? pd_hlo_mul(b, pd_hlo_mul(b, x, x), x) : NULL;
}

// Conversions that involve 64 bits or a float's truncation are left to the kernel, which folds them itself.
static pd_value *fold_convert(pd_builder *b, const pd_value *result, pd_value *x) {
    pd_dtype from = pd_value_dtype(x), to = pd_value_dtype(result);
    if (from == to)
        return x;
    const void *splat = pd_value_splat(x);
    int64_t element = 0;
    if (splat && !pd_dtype_is_float(from) && !pd_dtype_is_float(to))
        pd_store_int(to, &element, 0, pd_load_int(from, splat, 0));
    else if (splat && pd_dtype_is_float(to) && pd_dtype_bytes(from) < 8)
        pd_store_float(to, &element, 0, pd_load_float(from, splat, 0));
    else
        return NULL;
    return splat_like(b, result, &element);
}

// A reduction over axes of one element only takes in its initial value.
static pd_value *fold_reduce(pd_builder *b, const pd_op *op, pd_value *x, pd_value *initial) {
    pd_opcode reducer = pd_commutative_reducer(op->regions[0]);
    if (reducer == PD_OP_OTHER || pd_value_element_count(x) != pd_value_element_count(op->results[0]))
        return NULL;
    return pd_hlo_binary(b, reducer, initial, pd_hlo_reshape(b, x, pd_value_dims(op->results[0])));
}

// A simpler value that equals the op's one result, or null.
static pd_value *fold(pd_builder *b, const pd_op *op) {
    pd_value *x = pd_op_operand(op, 0), *y = pd_op_operand(op, op->operand_count > 1);
    switch (op->code) {
    case PD_OP_HLO_RESHAPE:
    case PD_OP_HLO_TRANSPOSE:
    case PD_OP_HLO_BROADCAST_IN_DIM:
    case PD_OP_HLO_REVERSE:
    case PD_OP_HLO_SLICE:
    case PD_OP_HLO_DYNAMIC_SLICE: return fold_movement(b, op, x);
    case PD_OP_HLO_DYNAMIC_UPDATE_SLICE: return y->type == x->type ? y : NULL;
    case PD_OP_HLO_CONCATENATE: return op->operand_count == 1 ? x : NULL;
    case PD_OP_HLO_CONVERT: return fold_convert(b, op->results[0], x);
    case PD_OP_HLO_BITCAST_CONVERT: return x->type == op->results[0]->type ? x : NULL;
    case PD_OP_HLO_MULTIPLY: return is_splat_of(y, 1) ? x : is_splat_of(x, 1) ? y : NULL;
    case PD_OP_HLO_DIVIDE: return is_splat_of(y, 1) ? x : NULL;
    case PD_OP_HLO_SCATTER: return pd_fold_scatter(b, op);
    case PD_OP_HLO_ADD: return pd_fold_sum_with_scatter(b, op);
    case PD_OP_HLO_REDUCE: return fold_reduce(b, op, x, y);
    case PD_OP_HLO_POWER: return fold_power(b, x, y);
    case PD_OP_CHLO_SQUARE: return pd_hlo_mul(b, x, x);
    case PD_OP_HLO_SELECT: return is_splat_of(x, 1) ? y : is_splat_of(x, 0) ? pd_op_operand(op, 2) : NULL;
    default: return NULL;
    }
}

static void describe_bytes(FILE *key, const void *data, size_t size) {
    fwrite(&size, sizeof size, 1, key);
    if (size > 0)
        fwrite(data, 1, size, key);
}

static void describe_attr(FILE *key, const pd_attr *attr) {
    int64_t header[] = {attr->kind, (intptr_t)attr->type, attr->integer, (int64_t)attr->count, 0};
    memcpy(&header[4], &attr->real, sizeof attr->real);
    describe_bytes(key, header, sizeof header);
    if (attr->text)
        describe_bytes(key, attr->text, attr->kind == PD_ATTR_STRING ? attr->size : strlen(attr->text));
    if (attr->data)
        describe_bytes(key, attr->data, attr->count * pd_dtype_bytes(attr->type->dtype));
    for (size_t k = 0; attr->items && k < attr->count; k++)
        describe_attr(key, attr->items[k]);
    for (size_t k = 0; attr->entries && k < attr->count; k++) {
        describe_bytes(key, attr->entries[k].name, strlen(attr->entries[k].name));
        describe_attr(key, attr->entries[k].value);
    }
}

// The ops of one block that later ones may be merged with, by a description of each.
typedef struct {
    pd_map ops;
    FILE *key;
    char *key_data;
    size_t key_size;
} known_ops;

static bool may_merge(const pd_op *op) {
    bool is_native = op->code == PD_OP_OTHER;
    if (!(is_native || pd_op_has_trait(op, PD_TRAIT_PURE)) || pd_op_has_trait(op, PD_TRAIT_COLLECTIVE))
        return false;
    if (op->code == PD_OP_HLO_CONSTANT)
        return pd_value_constant(op->results[0])->count <= LARGEST_MERGED_CONSTANT;
    bool reduces = op->code == PD_OP_HLO_REDUCE || op->code == PD_OP_HLO_REDUCE_WINDOW;
    return op->region_count == 0 || (reduces && pd_commutative_reducer(op->regions[0]) != PD_OP_OTHER);
}

static void merge_with_equal(known_ops *known, pd_op *op) {
    rewind(known->key);
    int64_t header[] = {op->code == PD_OP_OTHER ? (intptr_t)op->name : op->code,
                        op->region_count ? pd_hlo_reducer(op->regions[0]) : 0, (int64_t)op->operand_count};
    describe_bytes(known->key, header, sizeof header);
    for (size_t k = 0; k < op->operand_count; k++)
        fwrite(&op->operands[k].value, sizeof(pd_value *), 1, known->key);
    for (size_t k = 0; k < op->result_count; k++)
        fwrite(&op->results[k]->type, sizeof(pd_type *), 1, known->key);
    for (size_t k = 0; k < op->attrs.count; k++) {
        describe_bytes(known->key, op->attrs.items[k].name, strlen(op->attrs.items[k].name));
        describe_attr(known->key, op->attrs.items[k].value);
    }
    fflush(known->key);
    pd_bytes key = {known->key_data, (size_t)ftell(known->key)};
    pd_op *equal = pd_map_get_bytes(&known->ops, key);
    if (equal)
        pd_op_replace(op, equal->results);
    else
        pd_map_put_bytes(&known->ops, key, op);
}

// Adds ops before this one, or replaces it, and returns whether it did.
static bool rewrite(pd_op *op) {
    pd_builder b = pd_builder_before(op);
    bool is_changed = false;
    for (size_t k = 0; k < op->operand_count; k++) {
        pd_value *operand = pd_op_operand(op, k);
        if (pd_value_splat(operand) && operand->op->block != op->block) {
            pd_op_set_operand(op, k, splat_like(&b, operand, pd_value_splat(operand)));
            is_changed = true;
        }
    }
    if (!is_changed && op->code == PD_OP_HLO_WHILE && pd_loop_capture_invariants(op))
        return true;
    pd_value *simpler = !is_changed && op->result_count == 1 && op->operand_count > 0 ? fold(&b, op) : NULL;
    if (simpler)
        pd_op_replace(op, &simpler);
    pd_failure_ignore(pd_builder_finish(&b)); // Each fold keeps the shapes that were verified.
    return is_changed || simpler;
}

static void fold_block(pd_block *block) {
    PD_AUTO(pd_arena) *arena = pd_arena_create();
    known_ops known = {{arena}};
    known.key = open_memstream(&known.key_data, &known.key_size);
    for (pd_op *op = block->first, *next; op; op = next) {
        pd_op *previous = op->previous;
        if (rewrite(op)) {
            next = previous ? previous->next : block->first;
            continue;
        }
        next = op->next;
        for (size_t k = 0; k < op->region_count; k++)
            fold_block(op->regions[k]);
        if (may_merge(op))
            merge_with_equal(&known, op);
    }
    fclose(known.key);
    pd_free_pointee(&known.key_data);
}

// Other cores wait for a collective, whether or not this one uses its result.
static bool must_run(const pd_op *op) { return pd_op_has_trait(op, PD_TRAIT_COLLECTIVE | PD_TRAIT_STATEFUL); }

void pd_rewrite_erase_dead(pd_block *block) { pd_erase_dead_code(block->parent, must_run); }

void pd_rewrite_simplify(pd_block *block) {
    fold_block(block);
    pd_rewrite_erase_dead(block);
}
