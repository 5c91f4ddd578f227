#include "scheduler/blobs/listing.h"

#include <algorithm>
#include <filesystem>

#include "common/base/format.h"
#include "common/base/text.h"
#include "common/os/files.h"
#include "filetree/saves/areas.h"
#include "filetree/saves/stored_changes.h"

namespace muster::blobs {
namespace {

using saves::Area;

class Lister {
 public:
  Lister(const BlobStore& store, const ListingSource& source) : store_(store), source_(source) {}

  Result<Listing> List() {
    if (source_.kind == pb::ListFilesRequest::CODE) {
      MUSTER_ASSIGN(listing_.entries, Read(source_.snapshot));
    } else if (source_.kind == pb::ListFilesRequest::CHECKPOINT) {
      MUSTER_TRY(Place(pb::Area::CHECKPOINT));
    } else {
      MUSTER_TRY(Place(pb::Area::OUTPUT));
      MUSTER_TRY(Place(pb::Area::WORKSPACE));
    }
    DropUnchosen();
    MUSTER_TRY(MendLinks());
    std::erase_if(listing_.entries, [&](const auto& entry) { return !source_.paths.Has(entry.first); });
    std::erase_if(listing_.unfinished,
                  [&](const std::string& path) { return !listing_.entries.contains(path); });
    return std::move(listing_);
  }

 private:
  Result<trees::Entries> Read(const std::string& tree) const {
    const auto read = [this](const std::string& name) { return store_.Read(source_.owner, name); };
    MUSTER_ASSIGN(trees::Entries entries, read(tree));
    MUSTER_TRY(saves::ExpandLists(read, entries));
    std::erase_if(entries, [](const auto& entry) { return entry.second.kind() == pb::FileEntry::REMOVED; });
    return entries;
  }

  Status Place(Area area) {
    MUSTER_ASSIGN(trees::Entries entries, Read(saves::TreeOf(source_.files, area)));
    std::set<std::string> unfinished;
    MUSTER_ASSIGN(trees::Entries extra,
                  Read(area == pb::Area::CHECKPOINT ? "" : saves::TreeOf(source_.unfinished, area)));
    for (auto& [path, entry] : extra) {
      const auto parent = entries.find(saves::ParentOf(path));
      const bool has_place = saves::ParentOf(path).empty() ||
                             (parent != entries.end() && parent->second.kind() == pb::FileEntry::DIRECTORY);
      if (has_place && entries.try_emplace(path, std::move(entry)).second) unfinished.insert(path);
    }
    std::map<std::string, std::string>& names = names_[area];
    names[""] = "";
    for (auto& [path, entry] : entries) {
      const auto parent = names.find(saves::ParentOf(path));
      std::string name =
          parent == names.end() ? path : saves::ChildOf(parent->second, path.substr(path.rfind('/') + 1));
      const auto rival = listing_.entries.find(name);
      if (rival != listing_.entries.end() &&
          (!saves::AreAlike(rival->second, entry) || entry.has_leads_to())) {
        name = saves::FreeName(name, "workspace", [&](const std::string& other) {
          return listing_.entries.contains(other) || entries.contains(other);
        });
      }
      names[path] = name;
      if (unfinished.contains(path) && entry.kind() != pb::FileEntry::DIRECTORY)
        listing_.unfinished.push_back(name);
      entry.set_path(name);
      listing_.entries.try_emplace(name, std::move(entry));
    }
    return {};
  }

  // A link whose target is dropped then becomes a copy. One that a chosen path leads through stays for that.
  void DropUnchosen() {
    std::erase_if(listing_.entries, [&](const auto& each) {
      const auto leads_through = [&](const std::string& pattern) { return IsWithin(pattern, each.first); };
      return !source_.paths.Has(each.first) &&
             !(each.second.has_leads_to() && std::ranges::any_of(source_.paths.patterns(), leads_through));
    });
    for (auto& names : names_)
      std::erase_if(names, [&](const auto& each) {
        return !each.first.empty() && !listing_.entries.contains(each.second);
      });
  }

  // All of the area, as the job saw it.
  Result<const trees::Entries*> Whole(Area area) {
    if (!wholes_.contains(area)) {
      std::vector<std::string> layers = {saves::TreeOf(source_.files, area)};
      if (area == pb::Area::WORKSPACE)
        layers.insert(layers.begin(), {source_.snapshot, source_.files.inherited()});
      for (const std::string& tree : layers) {
        MUSTER_ASSIGN(const trees::Entries entries, Read(tree));
        for (const auto& [path, entry] : entries) trees::Apply(entry, wholes_[area]);
      }
    }
    return &wholes_[area];
  }

  Status MendLinks() {
    constexpr int kMaxHops = 40;
    std::vector<std::pair<std::string, int>> links;
    for (const auto& [path, entry] : listing_.entries) {
      if (entry.has_leads_to()) links.emplace_back(path, 0);
    }
    while (!links.empty() && listing_.entries.size() < 2 * saves::kMaxListedEntries) {
      const auto [path, hops] = links.back();
      links.pop_back();
      pb::FileEntry& link = listing_.entries.at(path);
      const pb::FileEntry::Place place = link.leads_to();
      link.clear_leads_to();
      if (PointAtListed(place, link) || hops == kMaxHops) continue;
      MUSTER_ASSIGN(const trees::Entries* whole, Whole(place.area()));
      const auto copy = [&, hops = hops](pb::FileEntry entry, const std::string& name) {
        entry.set_path(name);
        if (entry.has_leads_to()) links.emplace_back(name, hops + 1);
        listing_.entries[name] = std::move(entry);
      };
      const auto target = whole->find(place.path());
      if (target == whole->end() && !place.path().empty()) continue;
      pb::FileEntry directory;
      directory.set_kind(pb::FileEntry::DIRECTORY);
      copy(place.path().empty() ? directory : target->second, path);
      // Links within the copy lead to the copy, so that none is followed round in a circle.
      names_[place.area()].try_emplace(place.path(), path);
      for (const auto& [below, entry] : saves::Below(*whole, place.path())) {
        const std::string name =
            saves::ChildOf(path, below.substr(place.path().empty() ? 0 : place.path().size() + 1));
        names_[place.area()].try_emplace(below, name);
        copy(entry, name);
      }
    }
    return {};
  }

  bool PointAtListed(const pb::FileEntry::Place& place, pb::FileEntry& link) const {
    const auto& names = names_[place.area()];
    // The target may lie behind another link.
    std::string known = place.path();
    while (!known.empty() && !names.contains(known)) known = saves::ParentOf(known);
    if (!names.contains(known) || names.at(known) == link.path()) return false;
    if (known != place.path() &&
        (known.empty() || listing_.entries.at(names.at(known)).kind() != pb::FileEntry::LINK))
      return false;
    const std::filesystem::path target = "/" + names.at(known) + place.path().substr(known.size());
    const std::filesystem::path dir = "/" + saves::ParentOf(link.path());
    const bool is_right =
        !link.target().starts_with('/') &&
        Normalize((dir / link.target()).string()) == Normalize(target.string()) &&
        !(dir.relative_path() / link.target()).lexically_normal().string().starts_with("..");
    if (!is_right) link.set_target(target.lexically_relative(dir).string());
    return true;
  }

  const BlobStore& store_;
  const ListingSource& source_;
  Listing listing_;
  // For each area: a path in it, and the path that its file has in the listing.
  saves::PerArea<std::map<std::string, std::string>> names_;
  std::map<Area, trees::Entries> wholes_;
};

}  // namespace

Result<Listing> ListFiles(const BlobStore& store, const ListingSource& source) {
  return Lister(store, source).List();
}

Result<const Listing*> ListingCache::Get(const BlobStore& store, const ListingSource& source) {
  const std::string version =
      trees::NameOf(Format("{}/{}/{}/{}/{}/{}", source.owner, source.snapshot,
                           source.files.SerializeAsString(), source.unfinished.SerializeAsString(),
                           static_cast<int>(source.kind), Join(source.paths.patterns(), "//")));
  if (newest_.version == version) return &newest_;
  MUSTER_ASSIGN(newest_, ListFiles(store, source));
  newest_.version = version;
  return &newest_;
}

}  // namespace muster::blobs
