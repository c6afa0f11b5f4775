#include "tests/fuzz/mutate.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <memory>
#include <random>
#include <type_traits>
#include <vector>

#include "google/protobuf/reflection.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace fuseline::test {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using google::protobuf::Reflection;

// A singular field, or one element of a repeated one.
struct Slot {
  Message* message;
  const FieldDescriptor* field;
  int index = -1;

  const Reflection& reflection() const { return *message->GetReflection(); }
  Message* child() const {
    return index < 0 ? reflection().MutableMessage(message, field)
                     : reflection().MutableRepeatedMessage(message, field, index);
  }
};

// Calls `change` with a reference to the slot's number or string. An index of the field's size adds
// an element.
template <typename Change>
void Edit(const Slot& slot, Change change) {
  const auto [message, field, index] = slot;
  const Reflection& r = slot.reflection();
#define EDIT(TYPE, Type)                                                                        \
  case FieldDescriptor::CPPTYPE_##TYPE: {                                                       \
    if (index >= 0 && index == r.FieldSize(*message, field)) r.Add##Type(message, field, {});   \
    auto value =                                                                                \
        index < 0 ? r.Get##Type(*message, field) : r.GetRepeated##Type(*message, field, index); \
    change(value);                                                                              \
    return index < 0 ? r.Set##Type(message, field, value)                                       \
                     : r.SetRepeated##Type(message, field, index, value);                       \
  }
  switch (field->cpp_type()) {
    EDIT(INT32, Int32)
    EDIT(INT64, Int64)
    EDIT(UINT32, UInt32)
    EDIT(UINT64, UInt64)
    EDIT(FLOAT, Float)
    EDIT(DOUBLE, Double)
    EDIT(BOOL, Bool)
    EDIT(ENUM, EnumValue)
    EDIT(STRING, String)
    case FieldDescriptor::CPPTYPE_MESSAGE:
      return;
  }
#undef EDIT
}

// Those that are set.
std::vector<Slot> SlotsOf(Message& root) {
  std::vector<Slot> slots;
  for (std::vector<Message*> stack = {&root}; !stack.empty();) {
    Message* message = stack.back();
    stack.pop_back();
    std::vector<const FieldDescriptor*> fields;
    message->GetReflection()->ListFields(*message, &fields);
    for (const FieldDescriptor* field : fields) {
      // Enough for a shape, and not so many that a tensor's elements crowd out the rest.
      const int most = field->is_packable() ? 16 : INT32_MAX;
      const int end = field->is_repeated()
                          ? std::min(message->GetReflection()->FieldSize(*message, field), most)
                          : 0;
      for (int i = field->is_repeated() ? 0 : -1; i < end; ++i) {
        slots.push_back({message, field, i});
        if (field->message_type() != nullptr) stack.push_back(slots.back().child());
      }
    }
  }
  return slots;
}

class Mutator {
 public:
  Mutator(unsigned seed, absl::Span<const std::string> words) : bits_(seed), words_(words) {}

  size_t Below(size_t count) { return bits_() % count; }

  void Mutate(Message& root) {
    slots_ = SlotsOf(root);
    const Slot slot = slots_.empty() ? Slot{&root} : OneOf(slots_);
    const size_t choice = Below(10);
    if (slot.field == nullptr || choice == 0) {
      AddField(*slot.message);
    } else if (choice == 1) {
      Remove(slot);
    } else if (choice < 5 && slot.field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
      ChangeEverywhere(slot);
    } else if (slot.field->message_type() == nullptr) {
      Change(slot);
    } else if (choice < 5) {
      Graft(root, root);
    } else {
      AddField(*slot.child());
    }
  }

  void Graft(Message& from, Message& to) {
    std::vector<Slot> parts = SlotsOf(from);
    std::erase_if(parts, [](const Slot& slot) { return slot.field->message_type() == nullptr; });
    if (parts.empty()) return;
    const Message& part = *OneOf(parts).child();
    std::vector<Slot> places = SlotsOf(to);
    std::erase_if(places, [&](const Slot& slot) {
      return slot.field->message_type() != part.GetDescriptor();
    });
    if (places.empty()) return;
    const std::unique_ptr<Message> copy(part.New());
    copy->CopyFrom(part);
    const Slot place = OneOf(places);
    const bool beside = place.index >= 0 && Below(2) == 0;
    (beside ? place.reflection().AddMessage(place.message, place.field) : place.child())
        ->CopyFrom(*copy);
  }

 private:
  template <typename List>
  List::value_type OneOf(const List& list) {
    return list[Below(list.size())];
  }

  int64_t NewNumber(int64_t old) {
    const uint64_t nudge = Below(3) - 1;
    switch (Below(6)) {
      case 0:
        return static_cast<int64_t>(old + nudge);
      case 1:
        return static_cast<int64_t>((uint64_t{1} << Below(64)) + nudge);
      case 2:
        return static_cast<int64_t>(nudge - (uint64_t{1} << Below(64)));
      case 3:
        return static_cast<int64_t>((uint64_t{1} << Below(16)) + nudge);
      default:
        return static_cast<int64_t>(Below(20)) - 3;
    }
  }

  void NewValue(const FieldDescriptor& field, std::string& text) {
    const Slot other = OneOf(slots_);
    if (const size_t choice = Below(4); choice == 0 && !words_.empty()) {
      text = OneOf(words_);
    } else if (choice == 0 && field.type() == FieldDescriptor::TYPE_BYTES) {
      text.resize(size_t{1} << Below(13));
    } else if (choice < 3 && other.field->type() == field.type()) {
      Edit(other, [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, std::string>) text = value;
      });
    } else {
      const size_t size = text.size();
      text.resize(size + Below(4) + (size == 0 ? 1 : 0));
      text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(text.data()), size, text.size()));
    }
    if (field.type() == FieldDescriptor::TYPE_BYTES) return;
    for (char& c : text) c &= 0x7f;  // Only UTF-8 would parse.
  }

  template <typename Number>
  void NewValue(const FieldDescriptor& field, Number& number) {
    if constexpr (std::is_floating_point_v<Number>) {
      using Limits = std::numeric_limits<Number>;
      const std::array<Number, 8> scales = {
          1, 1, 1, 0.125, 1e-7, Limits::min(), Limits::max(), Limits::infinity()};
      number = static_cast<Number>(NewNumber(0)) * OneOf(scales);
    } else if (const auto* values = field.enum_type()) {
      number = static_cast<Number>(values->value(Below(values->value_count()))->number());
    } else {
      number = static_cast<Number>(std::is_same_v<Number, bool> ? Below(2) : NewNumber(number));
    }
  }

  void Change(const Slot& slot) {
    Edit(slot, [&](auto& value) { this->NewValue(*slot.field, value); });
  }

  // A size stays in step with those that it must match.
  void ChangeEverywhere(const Slot& slot) {
    int64_t old = 0;
    const auto edit = [](const Slot& each, auto change) {
      Edit(each, [&]<typename T>(T& value) {
        if constexpr (std::is_same_v<T, int64_t>) change(value);
      });
    };
    edit(slot, [&](int64_t value) { old = value; });
    const int64_t fresh = NewNumber(old);
    for (const Slot& each : slots_) {
      if (each.field == slot.field) edit(each, [&](int64_t& n) { n = n == old ? fresh : n; });
    }
  }

  void AddField(Message& message) {
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    if (type.field_count() == 0) return;
    const FieldDescriptor* field = type.field(Below(type.field_count()));
    const Reflection& reflection = *message.GetReflection();
    const Slot slot = {&message, field,
                       field->is_repeated() ? reflection.FieldSize(message, field) : -1};
    if (field->message_type() == nullptr) {
      // Setting a member of a oneof may destroy the others' slots.
      if (slots_.empty() || field->containing_oneof() != nullptr) slots_ = {slot};
      Change(slot);
    } else if (field->is_repeated()) {
      reflection.AddMessage(&message, field);
    } else {
      reflection.MutableMessage(&message, field);
    }
  }

  static void Remove(const Slot& slot) {
    const auto [message, field, index] = slot;
    if (index < 0) {
      slot.reflection().ClearField(message, field);
      return;
    }
    for (int i = index + 1; i < slot.reflection().FieldSize(*message, field); ++i) {
      slot.reflection().SwapElements(message, field, i - 1, i);
    }
    slot.reflection().RemoveLast(message, field);
  }

  std::mt19937_64 bits_;
  absl::Span<const std::string> words_;
  std::vector<Slot> slots_;
};

// Null if the bytes are no such message.
std::unique_ptr<Message> Parse(const Message& type, std::string_view bytes) {
  std::unique_ptr<Message> message(type.New());
  return message->ParseFromString(bytes) ? std::move(message) : nullptr;
}

// Zero if it does not fit.
size_t Serialize(const Message& message, uint8_t* out, size_t max_size) {
  const std::string bytes = message.SerializeAsString();
  if (bytes.size() > max_size) return 0;
  std::ranges::copy(bytes, out);
  return bytes.size();
}

}  // namespace

size_t Mutate(const Message& type, uint8_t* data, size_t size, size_t max_size, unsigned seed,
              absl::Span<const std::string> words) {
  Mutator mutator(seed, words);
  const std::unique_ptr<Message> message = Parse(type, AsText(data, size));
  if (message == nullptr || mutator.Below(10) == 0) return LLVMFuzzerMutate(data, size, max_size);
  do {
    mutator.Mutate(*message);
  } while (mutator.Below(4) == 0);
  const size_t new_size = Serialize(*message, data, max_size);
  return new_size > 0 ? new_size : LLVMFuzzerMutate(data, size, max_size);
}

size_t CrossOver(const Message& type, std::string_view first, std::string_view second, uint8_t* out,
                 size_t max_size, unsigned seed) {
  const std::unique_ptr<Message> to = Parse(type, first);
  const std::unique_ptr<Message> from = Parse(type, second);
  if (to == nullptr || from == nullptr) return 0;
  Mutator(seed, {}).Graft(*from, *to);
  return Serialize(*to, out, max_size);
}

}  // namespace fuseline::test
