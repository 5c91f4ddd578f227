// From Kubernetes's description of a pod to a role. Vertex's containers are alike.
#pragma once

#include "jobspec/formats/manifests/fields.h"
#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

// Later reads win over earlier ones.
class Pod {
 public:
  Pod(const std::string& role, const Field& from);

  // The container of that name, or else the first, is the replica.
  void ReadSpec(const Field& spec, std::string_view container);
  // Its command, args and env.
  void ReadProgram(const Field& container);
  void ReadImage(const Field& image);
  // A preset's, or none.
  void ReadDefaultImage(const std::string& image);
  void ReadResources(const Field& resources);

  // gs://B and /gcs/B in it become paths below the site's buckets_dir.
  std::string MapBuckets(const std::string& text, const Field& from);
  // A container sees buckets_dir, if there is one.
  void ShowBuckets();
  // Adds it to the draft.
  void Finish();

  pb::RoleSpec& role() { return draft_.base; }
  std::vector<std::string>& command() { return draft_.command; }
  std::vector<std::string>& args() { return args_; }
  [[nodiscard]] bool has_image() const { return !image_.empty(); }

 private:
  void ReadVariable(const Field& variable);
  void Mount(const Field& mount);

  Field from_;
  RoleDraft draft_;
  Settings image_;
  std::vector<std::string> args_;
  Variables env_;
  size_t env_bytes_ = 0;
  std::map<std::string, Field> volumes_;
  std::vector<Field> mounts_;
  std::string buckets_dir_;
};

// The replicas of a role that is being read.
void SetReplicas(Pod& pod, const Field& count, uint32_t otherwise);

}  // namespace muster::jobspec
