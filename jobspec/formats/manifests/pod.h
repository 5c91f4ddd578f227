// Converts a Kubernetes pod spec, or a Vertex AI container spec, into one of a job's roles.
#pragma once

#include "jobspec/formats/manifests/fields.h"
#include "jobspec/model/runtimes.h"

namespace muster::jobspec {

// Builds one role. What a later Read call sets overrides what an earlier call set.
class Pod {
 public:
  Pod(const std::string& role, const Field& from);

  // Reads a pod spec. The replica runs the container named `container`, or else the first. Any other
  // container blocks the job.
  void ReadSpec(const Field& spec, std::string_view container);
  // Reads the container's command, args and env.
  void ReadProgram(const Field& container);
  void ReadImage(const Field& image);
  // Sets the image to a preset's `image`, unless that is empty.
  void ReadDefaultImage(const std::string& image);
  void ReadResources(const Field& resources);

  // Returns `text` with each gs://BUCKET and /gcs/BUCKET turned into a path below the site's buckets_dir.
  std::string MapBuckets(const std::string& text, const Field& from);
  // Makes Finish mount the site's buckets_dir, if there is one, in the container.
  void MountBuckets();
  // Adds the role to the draft. Call it last.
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

// Sets the role's number of replicas to `count`, or to `otherwise` if that field is absent.
void SetReplicas(Pod& pod, const Field& count, uint32_t otherwise);

}  // namespace muster::jobspec
