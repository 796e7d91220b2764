// copies.c: buffers on their way to another device, or to this process.
#include "client/pjrt/buffers.h"
#include "client/pjrt/events.h"

static bool is_row_major(const pd_pjrt_layout *layout) {
    if (layout->kind != PD_PJRT_AXIS_ORDER || layout->order.tile_count)
        return false;
    for (size_t i = 0; i < layout->order.rank; i++)
        if (layout->order.minor_to_major[i] != (int64_t)(layout->order.rank - 1 - i))
            return false;
    return true;
}

PD_PLUGIN_CALL(download) {
    pd_plugin_buffer *buffer = pd_object_of(call->buffer);
    pd_tensor target = {pd_plugin_buffer_shape(buffer), call->data};
    size_t size_bytes = pd_shape_bytes(&target.shape);
    // With no place to write to, the caller asks only for the size.
    if (!call->data) {
        call->data_size = size_bytes;
        return NULL;
    }
    if (call->data_size < size_bytes)
        return pd_error(PD_ERROR_INVALID, "an array of %zu bytes is fetched into %zu", size_bytes, call->data_size);
    if (call->layout && !is_row_major(call->layout))
        return pd_error(PD_ERROR_UNSUPPORTED, "podium fetches arrays only in row-major order");
    PD_AUTO(pd_contents) *contents = NULL;
    PD_TRY(pd_plugin_buffer_hold(buffer, &contents));
    if (size_bytes == 0) {
        call->out_event = pd_plugin_event_of(contents->written);
        return NULL;
    }
    PD_AUTO(pd_future) *fetched = NULL;
    pd_tensor_prepare_to_fill(call->data, size_bytes);
    pd_runtime_get(contents->client->runtime, contents->shard, &target, NULL, (pd_ending){&fetched});
    call->out_event = pd_plugin_event_of(fetched);
    return NULL;
}

static pd_status copy_buffer(pd_plugin_buffer *buffer, pd_plugin_memory *memory, pd_pjrt_handle *out_buffer) {
    PD_AUTO(pd_contents) *source = NULL;
    PD_TRY(pd_plugin_buffer_hold(buffer, &source));
    pd_plugin_client *client = source->client;
    pd_shape shape = pd_plugin_buffer_shape(buffer);
    pd_contents *target = pd_contents_create(client, pd_shard_create(client->runtime, memory->device->id, &shape));
    pd_runtime_copy(client->runtime, &(pd_shard_copy){source->shard, target->shard}, 1, (pd_ending){&target->written});
    *out_buffer = pd_plugin_buffer_create(memory, &shape, target);
    pd_plugin_buffer *copy = pd_object_of(*out_buffer);
    copy->is_token = buffer->is_token;
    return NULL;
}

PD_PLUGIN_CALL(copy_to_memory) {
    return copy_buffer(pd_object_of(call->buffer), pd_object_of(call->memory), &call->out_buffer);
}

PD_PLUGIN_CALL(copy_to_device) {
    pd_plugin_device *device = pd_object_of(call->device);
    return copy_buffer(pd_object_of(call->buffer), &device->memories[PD_MEMORY_DEVICE], &call->out_buffer);
}
